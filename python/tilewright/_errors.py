"""One exception for each kind of the library's errors, with the same message."""


class Error(Exception):
    """The base of every exception that tilewright defines."""


class ModelError(Error):
    """The graph or model file is malformed."""


class UnsupportedError(Error):
    """The model is sound, but uses something that tilewright does not have."""


class ParseError(Error):
    """The text IR does not parse."""


class PlacementError(Error):
    """Pins or stages contradict each other or the device."""


class DeviceError(Error):
    """The device, target or options cannot be honoured."""


class DataError(Error):
    """An input or weight is missing, or has the wrong type or values."""


class FileError(Error):
    """A file cannot be read or written."""


class LimitError(Error):
    """A stated limit is exceeded."""


class DoesNotFitError(Error):
    """The program needs more memory than the device has, so it cannot run."""


class FaultError(Error):
    """A pass left a broken graph, or a lowered program is wrong."""


class CancelledError(Error):
    """The work was cancelled. Ctrl-C raises KeyboardInterrupt instead."""
