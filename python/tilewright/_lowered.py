"""The result of lowering."""

import json
from functools import cached_property
from html import escape
from typing import Any

from . import _arrays, _native


class Lowered:
    """A model lowered onto IPUs. Calling it runs the simulator."""

    def __init__(self, native: _native.Lowered) -> None:
        self._native = native

    @property
    def summary(self) -> str:
        """Each IPU's load, the copies, and whether it fits."""
        return self._native.summary()

    @property
    def fits(self) -> bool:
        """Whether the device has the memory that the program needs."""
        return self._native.fits()

    @property
    def shortfall(self) -> str:
        """Why the model does not fit, and what may help. It is empty if the model fits."""
        return self._native.shortfall()

    @cached_property
    def plan(self) -> dict[str, Any]:
        """The JSON plan: every op, tensor and variable."""
        plan: dict[str, Any] = json.loads(self._native.json())
        return plan

    @property
    def html(self) -> str:
        """The report, as one offline page."""
        return self._native.html()

    @property
    def input_names(self) -> list[str]:
        """The inputs, in the order in which a call takes them."""
        return self._native.input_names()

    @property
    def output_names(self) -> list[str]:
        """The keys of what a call returns, in order."""
        return self._native.output_names()

    def explain(self, name: str) -> str:
        """Where a tensor, op or ONNX node was placed and laid out, and why."""
        return self._native.explain(name)

    def __call__(self, /, *arrays: Any, **named: Any) -> dict[str, Any]:
        """Runs the simulator, and returns the outputs by name.

        They are torch tensors if any input is one, and numpy arrays otherwise. The first call
        loads the weights, and they stay loaded.
        """
        as_tensor = any(map(_arrays.is_tensor, (*arrays, *named.values())))
        return {
            name: _arrays.decode(dtype, shape, data, as_tensor)
            for name, dtype, shape, data in self._native.run(_arrays.encode(arrays, named))
        }

    def __repr__(self) -> str:
        return self.summary.rstrip()

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles and script apart from the notebook's.
        return (
            f'<iframe srcdoc="{escape(self.html)}" title="tilewright report" '
            'style="width: 100%; height: 720px; border: 0"></iframe>'
        )
