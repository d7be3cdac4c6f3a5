"""Lowers a model onto several IPUs, says whether it fits and why, and simulates it."""

from ._errors import (
    CancelledError,
    DataError,
    DeviceError,
    DoesNotFitError,
    Error,
    FaultError,
    FileError,
    LimitError,
    ModelError,
    ParseError,
    PlacementError,
    UnsupportedError,
)
from ._lower import Options, lower
from ._lowered import Lowered
from ._native import __version__

__all__ = [
    "CancelledError",
    "DataError",
    "DeviceError",
    "DoesNotFitError",
    "Error",
    "FaultError",
    "FileError",
    "LimitError",
    "Lowered",
    "ModelError",
    "Options",
    "ParseError",
    "PlacementError",
    "UnsupportedError",
    "__version__",
    "lower",
]
