"""Fitted models as C."""

from bosquet.export.check import Check, check_c, run_program
from bosquet.export.header import Header, export_c
from bosquet.export.size import Footprint, footprint

__all__ = ["Check", "Footprint", "Header", "check_c", "export_c", "footprint", "run_program"]
