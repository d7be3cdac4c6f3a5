"""Times the command line and the Python package, and prints Markdown tables.

It needs the command on PATH, the package and onnx; `benches/run` sees to those. Each figure is the
least CPU time of a few runs: the command line's whole process, or Python's call.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import tilewright
from onnx import NodeProto, TensorProto, helper

ROOT = Path(__file__).resolve().parent.parent
FLOAT = TensorProto.FLOAT
RUNS = 5
PIPELINED = {"ipus": 8, "micro_batches": 16}
PINNED = {**PIPELINED, "ipus": 1024, "pins": {f"^w{25 * ipu}$": ipu for ipu in range(1000)}}

# A child is charged for its parent's memory, so a small process starts the command and reports.
MEASURE = """
import os, sys
mute = (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[mute])
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status != 0)
"""

Keywords = dict[str, Any]


@dataclass
class Feature:
    name: str
    keywords: Keywords
    emit: str = "summary"
    # The attribute of Python's result that gives the same.
    attribute: str = "summary"


FEATURES = [
    Feature("Summary", {}),
    Feature("Checked", {"check": True}),
    Feature("JSON plan", {}, "json", "plan"),
    Feature("HTML", {}, "html", "html"),
    Feature("Off-chip", {"weights": "off-chip", "activations": "off-chip", "io_tiles": 128}),
    Feature("4 replicas, sharded", {"weights": "sharded", "replicas": 4}),
]


def flags(keywords: Keywords) -> Iterator[str]:
    for key, value in keywords.items():
        if isinstance(value, dict):
            yield from (f"--{key[:-1]}={name}={number}" for name, number in value.items())
        else:
            yield f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")


def command_line(model: Path, keywords: Keywords, emit: str = "summary") -> tuple[float, float]:
    """Milliseconds, and peak megabytes."""
    command = ["tilewright", "lower", str(model), "--emit", emit, *flags(keywords)]

    def once() -> tuple[float, float]:
        report = subprocess.check_output([sys.executable, "-S", "-c", MEASURE, *command])
        seconds, kibibytes = map(float, report.split())
        return seconds * 1e3, kibibytes * 1024 / 1e6

    return min(once() for _ in range(RUNS))


def python(model: Path, keywords: Keywords, attribute: str = "summary") -> float:
    def once() -> float:
        start = time.process_time()
        lowered = tilewright.lower(model, **keywords)
        getattr(lowered, attribute)
        return (time.process_time() - start) * 1e3

    return min(once() for _ in range(RUNS))


def shown(milliseconds: float) -> str:
    return f"{milliseconds:,.{1 if milliseconds < 100 else 0}f}"


def model_of(
    nodes: list[NodeProto], weights: list[TensorProto], shape: list[int]
) -> onnx.ModelProto:
    given = helper.make_tensor_value_info("x", FLOAT, shape)
    made = helper.make_tensor_value_info(nodes[-1].output[0], FLOAT, None)
    graph = helper.make_graph(nodes, "generated", [given], [made], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def append(nodes: list[NodeProto], kind: str, *inputs: str, **attributes: Any) -> str:
    output = f"t{len(nodes)}"
    nodes.append(helper.make_node(kind, inputs, [output], **attributes))
    return output


def layers(count: int, width: int, is_inline: bool) -> onnx.ModelProto:
    """Residual layers of four ops. Weights that are not inline are in a file that is absent."""
    nodes: list[NodeProto] = []
    weights, x = [], "x"
    for layer in range(count):
        weight = TensorProto(name=f"w{layer}", data_type=FLOAT, dims=[width, width])
        if is_inline:
            weight.raw_data = bytes(4 * width * width)
        else:
            weight.data_location = TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="absent")
        weights.append(weight)
        product = append(nodes, "MatMul", append(nodes, "Softmax", x), weight.name)
        x = append(nodes, "Add", x, append(nodes, "Tanh", product))
    return model_of(nodes, weights, [8, width])


def fan(count: int, join: str, **attributes: Any) -> onnx.ModelProto:
    """Many readers of one tensor, which one op joins."""
    nodes: list[NodeProto] = []
    readers = [append(nodes, "LeakyRelu", "x", alpha=at / count) for at in range(count)]
    append(nodes, join, *readers, **attributes)
    return model_of(nodes, [], [8, 16])


GENERATED: list[tuple[str, Callable[[], onnx.ModelProto], Keywords]] = [
    ("100,000 ops", partial(layers, 25_000, 16, False), PIPELINED),
    ("1,000,000 ops", partial(layers, 250_000, 16, False), PIPELINED),
    ("100,000 ops", partial(layers, 25_000, 16, False), {**PIPELINED, "ipus": 1024}),
    ("100,000 ops, 1,000 pins", partial(layers, 25_000, 16, False), PINNED),
    ("100,000 readers, summed", partial(fan, 100_000, "Sum"), PIPELINED),
    ("A concat of 10,000", partial(fan, 10_000, "Concat", axis=0), PIPELINED),
    ("2 GB of inline weights", partial(layers, 120, 2048, True), PIPELINED),
]

MODELS: list[tuple[str, str, Keywords]] = [
    ("Tiny BERT", "examples/tiny-bert/model.onnx", {"dims": {"batch": 2, "sequence": 12}}),
    ("BERT-large", "benches/models/bert-large.onnx", {}),
    ("Llama-70B", "benches/models/llama-70b.onnx", {"ipus": 512}),
]


def time_features() -> None:
    print("| Command line / Python, ms |", " | ".join(name for name, _, _ in MODELS), "|")
    print("|---|" + "--:|" * len(MODELS))
    for feature in FEATURES:
        cells = []
        for _, path, own in MODELS:
            model, keywords = ROOT / path, {**PIPELINED, **own, **feature.keywords}
            whole, _ = command_line(model, keywords, feature.emit)
            cells.append(f"{shown(whole)} / {shown(python(model, keywords, feature.attribute))}")
        print(f"| {feature.name} |", " | ".join(cells), "|", flush=True)


def time_generated(model: Path) -> None:
    print("| ONNX file | IPUs | Command line, ms | Peak MB | Python, ms |\n|---|--:|--:|--:|--:|")
    for name, make, keywords in GENERATED:
        onnx.save(make(), model)
        whole, megabytes = command_line(model, keywords)
        cells = [f"{keywords['ipus']:,}", shown(whole), f"{megabytes:,.0f}"]
        print(f"| {name} |", " | ".join(cells), f"| {shown(python(model, keywords))} |", flush=True)


if __name__ == "__main__":
    time_features()
    print()
    with TemporaryDirectory() as folder:
        time_generated(Path(folder) / "model.onnx")
