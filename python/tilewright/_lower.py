"""The entry point."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from typing import Any, TypedDict, Unpack

from . import _arrays, _native
from ._lowered import Lowered


class Options(TypedDict, total=False):
    """The keywords of `lower`, which are the command line's options."""

    device: str
    ipus: int | None
    tiles_per_ipu: int | None
    io_tiles: int
    target: str | PathLike[str] | None
    dims: dict[str, int] | None
    micro_batches: int | None
    replicas: int | None
    weights: str
    activations: str
    layout: str
    pins: dict[str, int] | None
    blocks: Mapping[str, int]  # for a module only
    keep_together: Sequence[str]
    effort: int
    check: bool


def lower(model: Any, example_inputs: Any = None, **options: Unpack[Options]) -> Lowered:
    """Lowers a model onto IPUs. One that does not fit is no error: see `Lowered.fits`.

    `model` is a path, the bytes of an ONNX file, an `onnx.ModelProto` or a `torch.nn.Module`.
    `example_inputs` is an array, a tuple or list of arrays, or a dict of them by input name.
    Their shapes bind the symbolic dimensions.
    """
    torch, onnx = sys.modules.get("torch"), sys.modules.get("onnx")
    if torch is not None and isinstance(model, torch.nn.Module):
        lower_module = import_module("._torch", __package__).lower_module
        lowered: Lowered = lower_module(model, example_inputs, **options)
        return lowered
    if "blocks" in options:
        raise TypeError("`blocks` pins the submodules of a torch.nn.Module; use `pins` here")
    if onnx is not None and isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    if not isinstance(model, str | PathLike | bytes | bytearray):
        raise TypeError(
            "the model must be a path, bytes, an onnx.ModelProto or a torch.nn.Module, "
            f"not {type(model).__name__}"
        )
    keywords: dict[str, Any] = dict(options)
    return Lowered(_native.lower(model, _examples(example_inputs), _native.Options(**keywords)))


def _examples(inputs: Any) -> list[_arrays.Given]:
    if inputs is None:
        return []
    if isinstance(inputs, Mapping):
        return _arrays.encode([], inputs)
    return _arrays.encode(inputs if isinstance(inputs, tuple | list) else [inputs], {})
