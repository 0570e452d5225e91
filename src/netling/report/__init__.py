"""Self-contained pages, for files and notebooks. Charts are SVG, so browsers draw any script."""

from netling.report.blocks import Illustration, TextTable, Tile, Tiles
from netling.report.charts import Series, line_chart
from netling.report.page import Page

__all__ = ["Illustration", "Page", "Series", "TextTable", "Tile", "Tiles", "line_chart"]
