"""Self-contained pages, for files and notebooks. Charts are SVG, so browsers draw any script."""

from netling.report.blocks import Bars, Code, Matrix, Pictures, Table, Text, Tile, Tiles
from netling.report.charts import Series, line_chart, scatter_chart
from netling.report.page import Page

__all__ = [
    "Bars",
    "Code",
    "Matrix",
    "Page",
    "Pictures",
    "Series",
    "Table",
    "Text",
    "Tile",
    "Tiles",
    "line_chart",
    "scatter_chart",
]
