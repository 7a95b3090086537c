"""Self-contained HTML pages: a frame that any page can use, and the page about a model."""

from bosquet.report.model_page import write_report
from bosquet.report.page import Chart, draw_chart, render_page

__all__ = ["Chart", "draw_chart", "render_page", "write_report"]
