"""Writes a `torch.nn.Module` as an ONNX file whose nodes are named after its submodules."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import NameFixPass
from torch.utils import _pytree as pytree

OPSET = 18
WEIGHTS_FILE = "weights.bin"
WRAPPED = "module."


def is_hollow(module: torch.nn.Module) -> bool:
    """Whether any of the module's data is missing, because it is on the meta device."""
    return any(tensor.is_meta for tensor in (*module.parameters(), *module.buffers()))


def module_of(node_name: str) -> str:
    """The path of the submodule that made a node. The root's is empty."""
    return node_name.rpartition("/")[0]


def export(module: torch.nn.Module, example_inputs: Any, path: Path) -> None:
    """Writes the model to `path`, and the weights that exist to a file beside it."""
    model = _trace(module, example_inputs)
    with (path.parent / WEIGHTS_FILE).open("wb") as file:
        for value in model.graph.initializers.values():
            data: Any = value.const_value
            if _is_meta(value):
                location, offset = "weights.absent", 0
            elif data.dtype.is_floating_point() and data.size > 64:
                location, offset = WEIGHTS_FILE, file.tell()
                file.write(data.tobytes())
            else:
                continue
            value.const_value = ir.ExternalTensor(
                location, offset, data.nbytes, data.dtype, shape=data.shape, name=str(value.name)
            )
    ir.save(model, path)


def _trace(module: torch.nn.Module, example_inputs: Any) -> ir.Model:
    call = _bind(module, example_inputs)
    inputs = _tensors(dict(call.arguments), call.signature)
    outputs: list[str] = []
    leaves, structure = pytree.tree_flatten(dict(call.arguments))

    class Flat(torch.nn.Module):  # type: ignore[misc]
        """The tensors-in, tensors-out signature that the exporter wants."""

        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
            traced = iter(tensors)
            filled = [next(traced) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            call.arguments.update(pytree.tree_unflatten(filled, structure))
            result = self.module(*call.args, **call.kwargs)
            is_named = isinstance(result, Mapping) or hasattr(result, "_fields")
            results = _tensors(result if is_named else {"output": result})
            if not results:
                raise ValueError("the module returns no tensor")
            outputs[:] = [f"{name}.out" if name in inputs else name for name in results]
            return tuple(results.values())

    examples = [t.to("meta") if is_hollow(module) else t for t in inputs.values()]
    with _evaluating(module):
        program: Any = torch.onnx.export(
            Flat().eval(),
            # Clones, or a tensor that is passed twice would become one input.
            tuple(example.detach().clone() for example in examples),
            dynamo=True,
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    graph = program.model.graph
    with _weights_hidden(graph, set(module.state_dict())):
        program.optimize()
    _name_nodes(graph)
    for value, name in zip([*graph.inputs, *graph.outputs], [*inputs, *outputs], strict=True):
        value.name = name
    return NameFixPass()(program.model).model


def _name_nodes(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
            inner = [scope for scope in ast.literal_eval(scopes) if scope.startswith(WRAPPED)]
            path = inner[-1].removeprefix(WRAPPED) if inner else ""
        else:  # The optimiser made it, so it goes with a reader.
            path = next((module_of(reader.name or "") for reader in node.successors()), "")
        name = (node.name or node.op_type).removeprefix("node_")
        node.name = f"{path}/{name}" if path else name
        node.metadata_props.clear()


def _bind(module: torch.nn.Module, example_inputs: Any) -> inspect.BoundArguments:
    if example_inputs is None:
        raise TypeError("a torch.nn.Module needs example_inputs: a tensor, a tuple or a dict")
    signature = inspect.signature(module.forward)
    if isinstance(example_inputs, Mapping):
        return signature.bind(**example_inputs)
    if isinstance(example_inputs, (tuple, list)):
        return signature.bind(*example_inputs)
    return signature.bind(example_inputs)


def _tensors(tree: Any, signature: inspect.Signature | None = None) -> dict[str, torch.Tensor]:
    """The tensors in `tree`, by dotted path. Other leaves, such as a cache object, are left out."""
    found = {}
    for path, leaf in pytree.tree_flatten_with_path(tree)[0]:
        keys = [str(key).strip(".[]'") for key in path]
        if signature and signature.parameters[keys[0]].kind is inspect.Parameter.VAR_KEYWORD:
            del keys[0]
        if torch.is_tensor(leaf):
            found[".".join(keys)] = leaf
    return found


def _is_meta(value: ir.Value) -> bool:
    raw = getattr(value.const_value, "raw", None)
    return isinstance(raw, torch.Tensor) and raw.is_meta


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


@contextmanager
def _weights_hidden(graph: ir.Graph, state: set[str]) -> Iterator[None]:
    """Shows weights as inputs, or the optimiser would fold them and merge the equal ones.

    So they keep their names, and the plan does not depend on their values.
    """
    hidden = []
    for name, value in list(graph.initializers.items()):
        name = name.removeprefix(WRAPPED)
        data: Any = value.const_value
        if _is_meta(value) or (name in state and data.dtype.is_floating_point()):
            del graph.initializers[str(value.name)]
            value.const_value = None
            value.name = name
            graph.inputs.append(value)
            hidden.append((value, data))
    yield
    for value, data in hidden:
        graph.inputs.remove(value)
        if value.uses():
            value.const_value = data
            graph.register_initializer(value)
