"""Made-up pen strokes for common ways to write each digit.

The bundled digits come from a few writers with like habits: their sevens have a bar, and their
fours are hardly ever open. A network that knew only those would misread many people.
"""

import numpy as np

from netling.core.dtypes import Array

# Each word is a point: 0 to 9 across, then 0 to 9 down. A comma lifts the pen.
STYLES = {
    0: ["30 12 05 18 39 58 65 52 30", "40 11 04 07 29 49 67 63 51 21"],
    1: ["30 39", "12 30 30 39", "12 30 30 39, 09 69"],
    2: [
        "02 10 40 52 45 09 09 69",
        "11 30 51 54 38 19 07 26 48 79",
        "00 50 50 09 09 69",
        "11 40 62 46 19 07 16 47 78",
        "11 30 41 34 08 19 48 78",
    ],
    3: ["01 30 51 43 24 24 55 67 49 08", "00 50 50 24 24 55 57 39 08"],
    4: [
        "10 05 05 65, 50 59",
        "00 04 04 54, 50 59",
        "10 03 15 45 64, 60 55 59",
        "40 06 06 76, 40 49",
        "30 06 06 76, 43 49",
        "20 04 05 35 74, 61 49",
    ],
    5: ["60 10 10 04 04 33 55 57 39 08", "70 21 12 14 45 57 39 08"],
    6: ["50 21 05 08 39 58 56 35 06", "30 12 05 18 49 67 65 45 27 39"],
    7: ["00 60 60 29", "03 00 00 60 60 39", "00 60 60 29, 15 65", "01 30 60 61 44 39"],
    8: ["51 30 01 13 56 58 39 08 16 43 51", "30 11 13 34 53 51 30, 34 05 08 39 68 65 34"],
    9: [
        "51 30 01 03 24 53 51 51 59",
        "51 30 01 03 24 53 51 51 56 49 08",
        "61 40 11 04 25 53 61 61 45 39",
    ],
}


def scribble(style: str, random: np.random.Generator) -> list[Array]:
    """A style's strokes in an unsteady hand."""
    wobble = random.normal(0, 0.4, (100, 2))  # by place, so that strokes which meet stay together
    strokes = []
    for words in style.split(","):
        codes = np.array(words.split(), int)
        line = np.column_stack(np.divmod(codes, 10)) + wobble[codes]
        # Cutting the corners rounds them. One that is given twice stays sharp.
        cuts = np.stack([0.75 * line[:-1] + 0.25 * line[1:], 0.25 * line[:-1] + 0.75 * line[1:]], 1)
        line = np.vstack([line[:1], cuts.reshape(-1, 2), line[-1:]])
        strokes.append(line)
    slant = np.array([[random.uniform(0.75, 1.25), 0], [random.normal(-0.12, 0.2), 1]])
    return [line @ slant for line in strokes]
