"""One engine's frame loop: upload into one of two slots, then one graph launch from pixels to boxes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from time import perf_counter

import pycuda.driver as cuda

from lookonce.backend import Pending
from lookonce.cuda.gpu import Gpu, Graph, Signal, new_event, new_stream
from lookonce.cuda.kernels import Kernels, Results
from lookonce.cuda.network import Network
from lookonce.cuda.upload import Upload
from lookonce.detections import Detections
from lookonce.frames import Frame
from lookonce.selection import Selection
from lookonce.spec import ModelSpec

log = logging.getLogger(__name__)


class _Slot:
    """What one batch in flight needs for itself. Slots share the engine, so they share its stream too."""

    def __init__(self, gpu: Gpu, spec: ModelSpec, network: Network, kernels: Kernels, upload: Upload) -> None:
        self.upload = upload
        self.results = Results(gpu, spec, network.batch)
        self.frames_read, self.done = Signal(), new_event()
        self.stages: dict[str, Callable[[], None]] = {
            "preprocess": partial(kernels.preprocess, upload, network.input),
            "network": network.enqueue,
            "nms": partial(kernels.postprocess, upload, network.output, self.results),
        }
        self._stream = network.stream
        self._owed: tuple[list[Detections], int] | None = None
        self.graph = Graph(self._stream, self._enqueue)

    def _enqueue(self) -> None:
        self.stages["preprocess"]()
        self.frames_read.record_for_host(self._stream)
        self.stages["network"]()
        self.stages["nms"]()

    def launch(self, count: int) -> list[Detections]:
        """The list that `finish` will fill."""
        self.graph.launch()
        self.done.record(self._stream)
        self._owed = [], count
        return self._owed[0]

    def finish(self) -> None:
        if self._owed is not None:
            self.done.synchronize()
            (found, count), self._owed = self._owed, None
            found.extend([self.results.read(image) for image in range(count)])

    def close(self) -> None:
        self.graph.close()
        vars(self).clear()  # frees its memory now, in this context, whoever still refers to the slot


class Pipeline:
    """Takes over `network`. Make it, call it and close it inside `with gpu:`; its `Pending`s enter by themselves."""

    def __init__(self, gpu: Gpu, spec: ModelSpec, network: Network, cubin: bytes) -> None:
        self.batch = network.batch
        self._gpu, self._network, self._copy_stream = gpu, network, new_stream()
        kernels = Kernels(cubin, spec, self.batch, network.stream)
        self._slots = [
            _Slot(gpu, spec, network, kernels, Upload(gpu, spec, self.batch, self._copy_stream, network.stream))
            for _ in range(2)
        ]
        self._turn = 0
        self._stage_graphs: list[Graph] = []
        if not all(slot.graph.captured for slot in self._slots):
            log.warning("This network cannot be captured in a CUDA graph, so it runs uncaptured, which is slower.")

    def submit(self, frames: Sequence[Frame], selection: Selection) -> Pending:
        gpu, slot = self._gpu, self._slots[self._turn]
        self._turn ^= 1
        slot.finish()  # results that nobody has collected yet move out of the slot first
        slot.upload.send(frames, selection)
        found = slot.launch(len(frames))
        if slot.upload.borrows:
            slot.frames_read.wait()

        def collect() -> list[Detections]:
            if not found:
                with gpu:
                    slot.finish()
            return found

        return collect

    def profile(self, frames: Sequence[Frame], selection: Selection) -> dict[str, float]:
        """Each stage is a graph of its own here, with CUDA events between."""
        self._drain()
        slot, stream = self._slots[0], self._network.stream
        if not self._stage_graphs:
            self._stage_graphs = [Graph(stream, stage) for stage in slot.stages.values()]
        marks = [cuda.Event() for _ in range(len(slot.stages) + 2)]
        marks[0].record(stream)
        slot.upload.send(frames, selection)
        marks[1].record(stream)
        for graph, mark in zip(self._stage_graphs, marks[2:], strict=True):
            graph.launch()
            mark.record(stream)
        stream.synchronize()
        started = perf_counter()
        for image in range(len(frames)):
            slot.results.read(image)
        download_ms = (perf_counter() - started) * 1000
        spans_ms = [start.time_till(end) for start, end in pairwise(marks)]
        return dict(zip(("upload", *slot.stages, "download"), (*spans_ms, download_ms), strict=True))

    def close(self) -> None:
        try:
            self._drain()
        except cuda.Error as error:  # after a fault every call fails; the memory must still go
            log.debug("While closing: %s", error)
        for graph in self._stage_graphs:
            graph.close()
        for slot in self._slots:
            slot.close()
        self._network.close()
        vars(self).clear()

    def _drain(self) -> None:
        for slot in self._slots:
            slot.finish()
        self._copy_stream.synchronize()
        self._network.stream.synchronize()
