"""Lowering PyTorch modules."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pytest
import tilewright

if TYPE_CHECKING:
    import torch
else:
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")

TOKENS = torch.arange(8).reshape(2, 4)


class Model(torch.nn.Module):
    """Layers between an embedding and a head that is tied to it."""

    def __init__(self, order: Sequence[int] = range(4), width: int = 16) -> None:
        super().__init__()
        torch.manual_seed(0)
        nn = torch.nn
        self.order = order
        self.embed = nn.Embedding(8, width)
        self.h = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.Dropout(), nn.Tanh(), nn.Linear(width, width))
            for _ in order
        )
        self.head = nn.Linear(width, 8, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens: torch.Tensor, scale: float = 1.0) -> dict[str, Any]:
        x = self.embed(tokens)
        for index in self.order:
            x = x + self.h[index](x) * scale
        return {"logits": self.head(x), "cache": None, "states": (x,)}


def lower(module: torch.nn.Module, inputs: Any = TOKENS, **options: Any) -> Any:
    return tilewright.lower(module, inputs, **{"tiles_per_ipu": 4, **options})


@pytest.mark.parametrize("inputs", [(TOKENS, 0.5), {"scale": 0.5, "tokens": TOKENS}])
def test_matches_pytorch_and_leaves_the_mode(inputs: Any) -> None:
    model = Model()
    model.h[1].eval()
    modes = [part.training for part in model.modules()]
    lowered = lower(model, inputs)
    assert [part.training for part in model.modules()] == modes
    assert list(lowered.input_names) == ["tokens"]
    assert list(lowered.output_names) == ["logits", "states.0"]
    assert "gradients and optimiser state are not counted" in lowered.summary
    expected = model.eval()(TOKENS, 0.5)["logits"].detach()
    np.testing.assert_allclose(lowered(TOKENS)["logits"], expected, atol=1e-5)


def test_blocks_pin_exact_names_and_the_innermost_wins() -> None:
    blocks = {"h.0": 0, "h.1": 0, "h": 1, "embed": 0, "head": 2}
    lowered = lower(Model(range(11)), blocks=blocks)
    ipus = lowered.ipus_by_module
    assert [ipus[name] for name in ("embed", "h.1", "h.10", "head")] == [[0], [0], [1], [2]]
    assert ipus["h"] == [0, 1]
    assert lowered.layers_per_ipu == [2, 9, 0]
    assert "h.10" in lowered.explain("h.10.0.weight")


def test_bad_requests() -> None:
    with pytest.raises(tilewright.Error, match="no submodule 'heads'; did you mean 'head'"):
        lower(Model(), blocks={"heads": 0})
    with pytest.raises(TypeError, match="needs example_inputs"):
        lower(Model(), None)


def test_a_meta_module_has_the_same_plan_but_does_not_run() -> None:
    with torch.device("meta"):
        model = Model()
    lowered = lower(model, ipus=2, micro_batches=2)
    assert lowered.plan == lower(Model(), ipus=2, micro_batches=2).plan
    assert lowered.layers_per_ipu == [2, 2]
    with pytest.raises(tilewright.Error, match="meta device"):
        lowered(TOKENS)


def test_whole_layers_may_not_fit_where_ops_do() -> None:
    with torch.device("meta"):
        model = Model(range(3), width=384)
    lowered = lower(model, ipus=2)
    assert lowered.fits
    assert lowered.layers_per_ipu is None
    assert "whole layers do not fit" in lowered.summary


def test_layers_out_of_order() -> None:
    lowered = lower(Model([1, 0]), blocks={"h.1": 0, "h.0": 1})
    assert lowered.layers_per_ipu is None
    assert "out of order" in lowered.summary


def test_a_plain_module_and_its_temporary_files() -> None:
    lowered = lower(torch.nn.Linear(16, 16), torch.ones(2, 16))
    assert list(lowered.output_names) == ["output"]
    assert lowered.layers_per_ipu is None
    assert "no repeated layers" in lowered.summary
    folder = lowered._path.parent
    del lowered
    gc.collect()
    assert not folder.exists()
