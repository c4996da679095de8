"""The ways in which stored codes become the integers q. Each has its templates in `templates/decoders`."""

from codegen.codes.base import TABLES, Codes
from codegen.codes.elements import E4m3, GrayLevels, Levels, Linear, SharedLevels, Trits
from codegen.codes.runs import Grid, Trellis

__all__ = ["TABLES", "Codes", "E4m3", "GrayLevels", "Grid", "Levels", "Linear", "SharedLevels", "Trellis", "Trits"]
