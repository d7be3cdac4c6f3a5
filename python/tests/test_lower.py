"""The installed package, as a user meets it."""

import html
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import tilewright

BERT = Path(__file__).parents[2] / "examples" / "tiny-bert"
MODEL, TARGET = BERT / "model.onnx", BERT / "target.toml"
INPUTS, EXPECTED = dict(np.load(BERT / "inputs.npz")), dict(np.load(BERT / "expected.npz"))


@pytest.fixture(scope="module")
def bert() -> tilewright.Lowered:
    return tilewright.lower(MODEL, INPUTS, ipus=4, target=TARGET)


def assert_expected(outputs: dict[str, Any]) -> None:
    assert outputs.keys() == EXPECTED.keys()
    for name, array in outputs.items():
        np.testing.assert_allclose(array, np.broadcast_to(EXPECTED[name], array.shape), atol=1e-4)


def text_model(folder: Path, *lines: str) -> Path:
    path = folder / "model.tw"
    path.write_text("\n".join(["tilewright 1", *lines, ""]))
    return path


def chain(folder: Path, ops: int, side: int) -> Path:
    products = (f"%t{i + 1} = MatMul(%t{i}, %t0)" for i in range(ops))
    return text_model(folder, f"input %t0: f32[{side}, {side}]", *products, f"output %t{ops}")


def test_runs_by_name_and_by_position(bert: tilewright.Lowered) -> None:
    assert bert.input_names == ["input_ids", "attention_mask", "token_type_ids"]
    outputs = bert(**INPUTS)
    assert list(outputs) == bert.output_names
    assert all(array.flags.writeable for array in outputs.values())
    assert_expected(outputs)
    assert_expected(bert(*(np.asfortranarray(INPUTS[name], ">i4") for name in bert.input_names)))


def test_threads_share_a_result(bert: tilewright.Lowered) -> None:
    with ThreadPoolExecutor(2) as pool:
        for outputs in pool.map(lambda _: bert(**INPUTS), range(2)):
            assert_expected(outputs)


def test_reports(bert: tilewright.Lowered) -> None:
    assert bert.fits and not bert.shortfall
    assert "Fits: yes" in bert.summary
    assert {op["ipu"] for op in bert.plan["ops"]} == {0, 1, 2, 3}
    assert "IPU" in bert.explain("pooler_output")
    assert html.unescape(bert._repr_html_().split('"')[1]) == bert.html


def test_every_form_of_model_gives_one_plan(bert: tilewright.Lowered) -> None:
    onnx = pytest.importorskip("onnx")
    for model in str(MODEL), MODEL.read_bytes(), onnx.load(MODEL):
        lowered = tilewright.lower(model, dims={"batch": 2, "sequence": 12}, ipus=4, target=TARGET)
        assert lowered.plan == bert.plan


def test_pipelines_with_pins() -> None:
    inputs = [np.stack([array] * 3) for array in INPUTS.values()]
    pins = {r"layer\.0": 0, r"layer\.1": 1}
    lowered = tilewright.lower(
        MODEL, inputs, ipus=2, tiles_per_ipu=8, micro_batches=3, pins=pins, keep_together=["pooler"]
    )
    assert lowered.plan["pipelined"]
    products = [op for op in lowered.plan["ops"] if op["kind"] == "MatMul"]
    assert {op["ipu"] for op in products if "layer.1" in op["name"]} == {1}
    assert_expected(lowered(*inputs))


def test_a_model_that_does_not_fit_lowers_but_does_not_run() -> None:
    lowered = tilewright.lower(MODEL, INPUTS, ipus=1, target=TARGET)
    assert not lowered.fits and "too many" in lowered.shortfall
    with pytest.raises(tilewright.DoesNotFitError, match="too many"):
        lowered(**INPUTS)


def test_element_types_convert(tmp_path: Path) -> None:
    model = text_model(tmp_path, "input %x: bf16[2]", "%y = Add(%x, %x)", "output %y")
    lowered = tilewright.lower(model, tiles_per_ipu=4)
    assert lowered(np.array([1.5, -2.0]))["y"].tolist() == [3, -4]
    with pytest.raises(tilewright.DataError, match="out of range"):
        lowered(np.array([1e300, 0]))
    with pytest.raises(tilewright.DataError, match="complex"):
        lowered(np.array([1j, 0]))
    torch = pytest.importorskip("torch")
    doubled = lowered(torch.tensor([1.5, -2], dtype=torch.bfloat16, requires_grad=True))["y"]
    assert doubled.dtype == torch.bfloat16 and doubled.tolist() == [3, -4]


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (BERT / "absent.onnx", {}, tilewright.FileError, "absent.onnx"),
        (b"", {}, tilewright.ModelError, "not ONNX"),
        (3, {}, TypeError, "not int"),
        (MODEL, {"ipu": 2}, TypeError, "ipu"),
        (MODEL, {"device": "Gpu"}, tilewright.UnsupportedError, "IpuModel2"),
        (MODEL, {"micro_batches": 0}, tilewright.DeviceError, "at least 1"),
        (MODEL, {"pins": {"absent": 0}}, tilewright.PlacementError, "absent"),
        (MODEL, {"dims": {"batch": 3}}, tilewright.DataError, "batch"),
    ],
)
def test_bad_requests(
    model: Any, options: dict[str, Any], error: type[Exception], message: str
) -> None:
    with pytest.raises(error, match=message):
        tilewright.lower(model, INPUTS, **options)


def test_bad_calls(bert: tilewright.Lowered) -> None:
    ids = INPUTS["input_ids"]
    with pytest.raises(tilewright.DataError, match="missing"):
        bert(ids)
    with pytest.raises(tilewright.DataError, match="twice"):
        bert(ids, **INPUTS)
    with pytest.raises(tilewright.DataError, match="too many"):
        bert(*[ids] * 4)


def test_neither_torch_nor_onnx_is_imported() -> None:
    script = "import sys, tilewright; assert not {'torch', 'onnx'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)


def assert_interrupted(work: Callable[[], object]) -> None:
    """The timer's thread can only send the signal if the work has released the GIL."""
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT))
    start = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            work()
    finally:
        timer.cancel()
    assert time.monotonic() - start < 10


def test_ctrl_c_ends_a_lowering(tmp_path: Path) -> None:
    model = chain(tmp_path, 20_000, 64)
    assert_interrupted(lambda: tilewright.lower(model, ipus=8, effort=1000))


def test_ctrl_c_ends_a_run(tmp_path: Path) -> None:
    lowered = tilewright.lower(chain(tmp_path, 20, 128), tiles_per_ipu=4, micro_batches=500)
    assert_interrupted(lambda: lowered(np.zeros((500, 128, 128), np.float32)))
