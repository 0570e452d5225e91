"""Labels of categories, spelled alike whatever kind of file they came from."""

from __future__ import annotations

import re
from decimal import Decimal

from netling.data.tables.names import name_key

CURLY_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def label_key(text: str, keep_case: bool = False) -> str:
    """Equal for labels that differ only in case, spaces, a final period or a number's spelling."""
    key = name_key(text, keep_case).translate(CURLY_QUOTES)
    if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)", key):
        digits = f"{Decimal(key):f}"
        digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
        return "0" if digits == "-0" else digits
    return key.removesuffix(".") or key
