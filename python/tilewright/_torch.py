"""Lowers a `torch.nn.Module`, and speaks of the result in the names of its submodules."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ._errors import DataError, Error, PlacementError
from ._lower import lower
from ._lowered import Lowered
from ._torch_export import export, is_hollow, module_of


def lower_module(
    module: torch.nn.Module,
    example_inputs: Any,
    *,
    blocks: Mapping[str, int] | None = None,
    **options: Any,
) -> LoweredModule:
    """Lowers `module` for inference. `blocks` pins submodules to IPUs, by their exact names."""
    if blocks:
        options["pins"] = {**_block_pins(module, blocks), **(options.get("pins") or {})}
    return LoweredModule(module, example_inputs, options)


class LoweredModule(Lowered):
    """A lowered module.

    `layers` names its repeated layers, which `layers_per_ipu` counts.
    """

    def __init__(self, module: torch.nn.Module, example_inputs: Any, options: dict[str, Any]):
        # The simulator reads the weights only when it first runs, so the folder lives with us.
        self._folder = TemporaryDirectory(prefix="tilewright-")
        self._path = Path(self._folder.name, "model.onnx")
        self._options = options
        self._is_hollow = is_hollow(module)
        self.layers = _repeated_layers(module)
        export(module, example_inputs, self._path)
        super().__init__(lower(self._path, **options)._native)

    @property
    def summary(self) -> str:
        """Each IPU's load and the fit, then the split in whole layers or why there is none."""
        split = self._layer_split
        return (
            f"{super().summary.rstrip()}\n"
            f"Layers per IPU: {f'none, as {split}' if isinstance(split, str) else split}\n"
            "Lowered for inference: gradients and optimiser state are not counted.\n"
        )

    @property
    def ipus_by_module(self) -> dict[str, list[int]]:
        """The IPUs that each submodule computes on, with its descendants, in order of first use."""
        return _ipus_by_module(self.plan)

    @property
    def layers_per_ipu(self) -> list[int] | None:
        """How many of `layers` each IPU takes, from a second lowering that keeps them whole.

        It is None if there is no such split, and `summary` then says why.
        """
        split = self._layer_split
        return None if isinstance(split, str) else list(split)

    @cached_property
    def _layer_split(self) -> list[int] | str:
        """The counts, or the reason that there are none."""
        used = self.ipus_by_module
        layers = [layer for layer in self.layers if layer in used]
        if not layers:
            return "the module has no repeated layers"
        if layers != self.layers:
            return "some of the repeated layers compute nothing"
        pattern = rf"^({'|'.join(map(re.escape, layers))})\b"
        together = [*(self._options.get("keep_together") or ()), pattern]
        try:
            whole = lower(self._path, **{**self._options, "keep_together": together})
        except Error as error:
            return f"whole layers cannot be placed: {error}"
        if not whole.fits:
            return "whole layers do not fit"
        plan = whole.plan
        placed = _ipus_by_module(plan)
        ipus = [ipu for layer in layers for ipu in placed[layer]]
        if len(ipus) != len(layers):
            return "a layer is spread over several IPUs"
        if ipus != sorted(ipus):
            return "the layers are placed out of order"
        return [ipus.count(ipu) for ipu in range(plan["target"]["ipus"])]

    def __call__(self, /, *arrays: Any, **named: Any) -> dict[str, Any]:
        """Runs the simulator, and gives the outputs by name."""
        if self._is_hollow:
            raise DataError("the module is on the meta device, so it has no weights to run with")
        return super().__call__(*arrays, **named)


def _block_pins(module: torch.nn.Module, blocks: Mapping[str, int]) -> dict[str, int]:
    names = [name for name, _ in module.named_modules(remove_duplicate=False) if name]
    for name in blocks:
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise PlacementError(f"the module has no submodule {name!r}{hint}")
    # A later pin wins, so the innermost come last. Only nodes have a slash in their names: a
    # match on a weight's would also pin the other reader of a tied one.
    return {rf"^{re.escape(name)}(\..*)?/": blocks[name] for name in sorted(blocks, key=len)}


def _ipus_by_module(plan: Mapping[str, Any]) -> dict[str, list[int]]:
    ipus: defaultdict[str, set[int]] = defaultdict(set)
    for op in plan["ops"]:
        path = module_of(op["origin"] or "")
        while path:
            ipus[path].add(op["ipu"])
            path = path.rpartition(".")[0]
    return {path: sorted(found) for path, found in ipus.items()}


def _repeated_layers(module: torch.nn.Module) -> list[str]:
    """The children of the outermost stacks, such as an encoder's and then a decoder's."""
    stacks = list(_stacks(module, ""))
    # Beside stacks of blocks, a list of plain layers is a set of heads or embeddings.
    deep = [stack for stack in stacks if any(list(layer.children()) for layer in stack.values())]
    return [name for stack in deep or stacks for name in stack]


def _stacks(module: torch.nn.Module, prefix: str) -> Iterator[dict[str, torch.nn.Module]]:
    children = {prefix + name: child for name, child in module.named_children()}
    is_uniform = len({type(child) for child in children.values()}) == 1
    is_stack = isinstance(module, torch.nn.ModuleList) or (
        isinstance(module, torch.nn.Sequential) and is_uniform
    )
    if is_stack and len(children) > 1 and list(module.parameters()):
        yield children
    else:
        for name, child in children.items():
            yield from _stacks(child, f"{name}.")
