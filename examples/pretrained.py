"""Pipeline two pretrained models over up to 4 IPUs, and compare the simulator with PyTorch.

    python pretrained.py [distilbert/distilgpt2] [microsoft/resnet-50]

Needs tilewright, torch, onnxscript and transformers. Downloads the models from Hugging Face.
"""

from __future__ import annotations

import sys

import numpy as np
import tilewright
import torch
import transformers as hf

IPUS = 4
MICRO_BATCHES = 2
TOLERANCE = 1e-3

# Each model's class, and how to draw its input: one batch of 1 for each micro-batch.
MODELS = {
    "distilbert/distilgpt2": (
        hf.AutoModelForCausalLM,
        lambda: torch.randint(50257, (MICRO_BATCHES, 1, 16)),
    ),
    "microsoft/resnet-50": (
        hf.AutoModelForImageClassification,
        lambda: torch.randn(MICRO_BATCHES, 1, 3, 224, 224),
    ),
}


def matches(name: str) -> bool:
    loader, draw = MODELS[name]
    torch.manual_seed(0)
    model, batches = loader.from_pretrained(name).eval(), draw()
    lowered = tilewright.lower(model, batches[0], ipus=IPUS, micro_batches=MICRO_BATCHES)
    print(lowered.summary)
    with torch.no_grad():
        expected = torch.stack([model(batch).logits for batch in batches]).numpy()
    difference = float(np.abs(np.asarray(lowered(batches)["logits"]) - expected).max())
    used = len({op["ipu"] for op in lowered.plan["ops"]})
    print(f"{name}: {used} of {IPUS} IPUs, largest difference {difference:.1e}\n", flush=True)
    return lowered.fits and difference <= TOLERANCE


if __name__ == "__main__":
    results = [matches(name) for name in sys.argv[1:] or MODELS]
    sys.exit(0 if all(results) else 1)
