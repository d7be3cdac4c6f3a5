"""Times the simulator beside onnxruntime on the same cores, and prints a Markdown table.

    pip install . onnx onnxruntime huggingface_hub
    python benches/simulator.py

Each measurement is a fresh process, so that neither side inherits the other's memory or its
spinning threads. The two sides take turns, and each figure is a median.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tilewright
from huggingface_hub import hf_hub_download

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "target" / "simulator-bench"
# The largest difference allowed, as a share of the output's largest value.
TOLERANCE = 1e-4

Arrays = dict[str, np.ndarray]
Run = Callable[[], Arrays]


@dataclass
class Case:
    name: str
    model: Path
    inputs: Arrays


@dataclass
class Sample:
    first: float
    warm: float
    outputs: Arrays


def minilm(batch: int, tokens: int) -> Case:
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", local_dir=CACHE)
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens), dtype=np.int64)
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    return Case(f"all-MiniLM-L6-v2, batch {batch} of {tokens} tokens", Path(model), inputs)


def resnet50(batch: int) -> Case:
    path, random = CACHE / f"resnet50-batch{batch}.onnx", np.random.default_rng(0)
    model = onnx.load(ROOT / "benches/models/resnet50.onnx", load_external_data=False)
    images = random.standard_normal((batch, 3, 224, 224), dtype=np.float32)
    if not path.exists():
        for weight in filter(onnx.external_data_helper.uses_external_data, model.graph.initializer):
            # This scale keeps the activations near 1 through all the layers.
            scale = float(np.prod(weight.dims[1:]) if len(weight.dims) > 1 else 100) ** -0.5
            values = random.standard_normal(tuple(weight.dims), dtype=np.float32) * scale
            weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
        for port in [*model.graph.input, *model.graph.output]:
            port.type.tensor_type.shape.dim[0].dim_value = batch
        del model.graph.value_info[:]
        onnx.save(model, partial := path.with_suffix(".partial"), format="protobuf")
        partial.replace(path)
    return Case(f"ResNet-50, batch {batch}", path, {model.graph.input[0].name: images})


def load_tilewright(case: Case, threads: int) -> Run:
    os.environ["RAYON_NUM_THREADS"] = str(threads)
    lowered = tilewright.lower(case.model, case.inputs, device="IpuModel2")
    return lambda: lowered(**case.inputs)


def load_onnxruntime(case: Case, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(case.model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda: dict(zip(names, session.run(names, case.inputs), strict=True))


def measure(load: Callable[[Case, int], Run], case: Case, threads: int, runs: int) -> Sample:
    start = time.perf_counter()
    run = load(case, threads)
    run()
    first, warm = time.perf_counter() - start, []
    for _ in range(runs):
        start = time.perf_counter()
        outputs = run()
        warm.append(time.perf_counter() - start)
    return Sample(first, statistics.median(warm), outputs)


def check_agreement(case: Case, ours: Arrays, theirs: Arrays) -> None:
    for name, expected in theirs.items():
        error = np.abs(ours[name] - expected).max() / np.abs(expected).max()
        if ours[name].shape != expected.shape or not error <= TOLERANCE:
            raise SystemExit(f"{case.name}: {name} differs from onnxruntime's by {error:.1e}")


def cells(ours: list[float], theirs: list[float]) -> str:
    our, their = statistics.median(ours), statistics.median(theirs)
    return f"{our:.3f} | {their:.3f} | {our / their:.2f}×"


def row(case: Case, threads: int, rounds: int, runs: int) -> str:
    ours: list[Sample] = []
    theirs: list[Sample] = []
    for _ in range(rounds):
        for load, samples in [(load_tilewright, ours), (load_onnxruntime, theirs)]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                samples.append(process.submit(measure, load, case, threads, runs).result())
        check_agreement(case, ours[-1].outputs, theirs[-1].outputs)
    first = cells([sample.first for sample in ours], [sample.first for sample in theirs])
    warm = cells([sample.warm for sample in ours], [sample.warm for sample in theirs])
    return f"| {case.name} | {first} | {warm} |"


def main() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=cores, help="threads on each side")
    parser.add_argument("--rounds", type=int, default=5, help="processes on each side")
    parser.add_argument("--runs", type=int, default=7, help="warm runs in each process")
    args = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    cases = [minilm(8, 128), resnet50(1), resnet50(4)]
    print(f"Seconds beside onnxruntime {onnxruntime.__version__}. Threads: {args.threads} each.\n")
    print("| Model | Load and first run | onnxruntime | Ratio | Warm run | onnxruntime | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for case in cases:
        print(row(case, args.threads, args.rounds, args.runs), flush=True)


if __name__ == "__main__":
    main()
