"""Arrays cross to the native module as a name, an element type, a shape and bytes."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._errors import DataError

Given = tuple[str | None, str, tuple[int, ...], bytes]
Taken = tuple[str, str, list[int], bytearray]

_TO_NATIVE = {
    "bool": "bool",
    "int8": "i8",
    "uint8": "u8",
    "int16": "i16",
    "uint16": "u16",
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
}
_FROM_NATIVE = {native: name for name, native in _TO_NATIVE.items()}
# The library has no such types, so they cross as their neighbours.
_NARROWED = {"float64": "float32", "uint64": "int64"}


def is_tensor(value: object) -> bool:
    """Whether this is a torch tensor. There are none until the caller has imported torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def encode(arrays: Iterable[Any], named: Mapping[str, Any]) -> list[Given]:
    """The arrays that go by position, then those that go by name."""
    return [_encode(None, array) for array in arrays] + [_encode(*item) for item in named.items()]


def _encode(name: str | None, value: Any) -> Given:
    if is_tensor(value):
        # numpy has no bfloat16, and float32 holds its every value.
        is_bfloat = value.dtype == sys.modules["torch"].bfloat16
        value = (value.float() if is_bfloat else value).numpy(force=True)
    array = np.asarray(value)
    if array.dtype.name in _NARROWED:
        array = _narrow(array)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return name, _TO_NATIVE.get(array.dtype.name, array.dtype.name), array.shape, array.tobytes()


def _narrow(array: Any) -> Any:
    with np.errstate(over="ignore"):
        narrow = array.astype(_NARROWED[array.dtype.name])
    lost = np.isinf(narrow) & np.isfinite(array) if array.dtype.kind == "f" else narrow < 0
    if lost.any():
        raise DataError(f"{array[lost][0]} is out of range for {_TO_NATIVE[narrow.dtype.name]}")
    return narrow


def decode(dtype: str, shape: list[int], data: bytearray, as_tensor: bool) -> Any:
    """A numpy array or a torch tensor. In numpy, bf16 widens to float32."""
    array: Any
    if dtype == "bf16":
        array = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        array = np.frombuffer(data, _FROM_NATIVE[dtype])
    array = array.reshape(shape)
    if not as_tensor:
        return array
    torch = sys.modules["torch"]
    return torch.from_numpy(array).to(getattr(torch, _FROM_NATIVE[dtype]))
