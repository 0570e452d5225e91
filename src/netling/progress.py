"""Showing how far work is: a bar in terminals and notebooks, and a few lines in logs."""

import shutil
import sys
from typing import Any, TextIO

LINES = 10  # in a log


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def progress_stream() -> TextIO:
    return sys.stdout if in_notebook() else sys.stderr  # notebooks paint the latter red


def bar(counter: str, total: int, **options: Any) -> Any:
    """A tqdm bar whose layout starts with `counter`, or None where only a log is kept."""
    if not (in_notebook() or (sys.stderr and sys.stderr.isatty())):
        return None
    from tqdm import tqdm

    return tqdm(
        total=total,
        file=progress_stream(),
        bar_format=counter + " |{bar:20}| {elapsed}<{remaining}{postfix}",
        miniters=0,
        ncols=None if in_notebook() else shutil.get_terminal_size().columns - 1,
        nrows=24,  # tqdm hides its bar in a terminal that reports no size
        **options,
    )
