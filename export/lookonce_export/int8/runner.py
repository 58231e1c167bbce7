"""One picture at a time through a graph, as the CPU path runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookonce.cpu import open_session


class Runner:
    def __init__(self, graph: bytes) -> None:
        self._session = open_session(graph)
        (source,) = self._session.get_inputs()
        batch = source.shape[0] if isinstance(source.shape[0], int) else 1
        dtype = np.float16 if source.type == "tensor(float16)" else np.float32
        self._name, self._batch, self._dtype = source.name, batch, dtype

    def run(self, picture: NDArray[Any], outputs: Sequence[str] | None = None) -> list[NDArray[Any]]:
        """The graph's outputs for a (3, H, W) input, with their batch axis."""
        batch = np.ascontiguousarray(np.broadcast_to(picture, (self._batch, *picture.shape)), self._dtype)
        found = self._session.run(outputs, {self._name: batch})
        # Asked for the graph's input, ONNX Runtime 1.23 gives a view of `batch` that does not keep it alive.
        return [values.copy() if np.may_share_memory(values, batch) else values for values in found]

    def __call__(self, picture: NDArray[Any]) -> NDArray[Any]:
        """The graph's one output, with no batch axis."""
        output: NDArray[Any] = self.run(picture)[0][0]
        return output
