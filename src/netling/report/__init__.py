"""Self-contained pages, for files and notebooks. Charts are SVG, so browsers draw any script."""

from netling.report.blocks import (
    Bars,
    Code,
    Illustration,
    Matrix,
    Pictures,
    Text,
    TextTable,
    Tile,
    Tiles,
)
from netling.report.charts import Series, line_chart, scatter_chart
from netling.report.page import Page

__all__ = [
    "Bars",
    "Code",
    "Illustration",
    "Matrix",
    "Page",
    "Pictures",
    "Series",
    "Text",
    "TextTable",
    "Tile",
    "Tiles",
    "line_chart",
    "scatter_chart",
]
