"""The loader. Each batch depends only on the seed and its step, so a run repeats."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import count, islice
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lookonce.errors import LookonceError
from lookonce.frames import Pixels
from lookonce.pictures import read_picture
from lookonce_train.machine import Machine

log = logging.getLogger(__name__)

Batch = tuple[Tensor, ...]
"""uint8 (N, H, W, 3) RGB pictures, then their labels."""

MakeBatch = Callable[[Sequence[int], np.random.Generator, float], Batch]
"""Called with the pictures' numbers, a source of randomness, and the fraction of the run that is done."""

_CACHE_BYTES = 4 * 2**30  # shared out among the processes
_MAX_THREADS = 8


def read_or_warn(path: Path) -> Pixels | None:
    """A picture, or None if it is damaged: one such file should not end a long run."""
    try:
        return read_picture(path)
    except LookonceError as error:
        log.warning("%s It is left out.", error)
        return None


class PictureCache:
    """Pictures, shrunk to what training can use. They are decoded once, for as many as fit in memory."""

    def __init__(self, paths: Sequence[Path], shrink: Callable[[int, int], tuple[int, int]], processes: int) -> None:
        """`shrink` gives the (height, width) that is enough for a picture of a given height and width."""
        self._paths, self._shrink = paths, shrink
        self._kept: dict[int, Pixels | None] = {}
        self._room = _CACHE_BYTES // processes
        self._damaged = 0

    def __getitem__(self, index: int) -> Pixels | None:
        """BGR, or None for a damaged file."""
        if index in self._kept:
            return self._kept[index]
        if (picture := read_or_warn(self._paths[index])) is None:
            self._kept[index] = None
            self._damaged += 1
            if self._damaged > len(self._paths) / 2:
                raise LookonceError("Most of the training pictures cannot be read. Copy the dataset again.")
            return None
        height, width = map(min, picture.shape[:2], self._shrink(*picture.shape[:2]))
        picture = cast(Pixels, cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR))
        if picture.nbytes <= self._room:
            self._room -= picture.nbytes
            self._kept[index] = picture
        return picture


def stack_pictures(pictures: Sequence[Pixels]) -> Tensor:
    """A `Batch`'s first tensor, from BGR pictures of one size."""
    return torch.from_numpy(np.stack([cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) for picture in pictures]))


def as_input(pictures: Tensor) -> Tensor:
    """(N, 3, H, W) in [0, 1] from `stack_pictures`' tensor. It is channels-last, with no copy made for that."""
    return pictures.permute(0, 3, 1, 2).float().div_(255)


def steps_an_epoch(pictures: int, batch: int, machine: Machine) -> int:
    return -(-pictures // (batch * machine.processes))


def batches(
    make: MakeBatch,
    pictures: int,
    batch: int,
    seed: int,
    first_step: int,
    fraction_at: Callable[[int], float],
    machine: Machine,
) -> Generator[Batch, None, None]:
    """This process's batches from `first_step` on, without end, on the device and with float NCHW pictures."""
    steps = steps_an_epoch(pictures, batch, machine)

    @lru_cache(maxsize=2)
    def order(epoch: int) -> NDArray[np.int64]:
        """Every picture once; the first come again to fill the last batch."""
        return np.resize(np.random.default_rng([seed, epoch]).permutation(pictures), (steps, machine.processes, batch))

    def prepare(step: int, fraction: float) -> Batch:
        chosen = order(step // steps)[step % steps, machine.rank].tolist()
        return make(chosen, np.random.default_rng([seed, step, machine.rank, 1]), fraction)

    jobs = (partial(prepare, step, fraction_at(step)) for step in count(first_step))
    if machine.device.type == "cpu":
        # The model's threads have every core, and another would stall them for longer than a batch takes to make.
        ready: Iterator[Batch] = (job() for job in jobs)
    else:
        ready = work_ahead(jobs, max(1, min(_MAX_THREADS, (os.cpu_count() or 1) // machine.processes)))
    for tensors in ready:
        images, *labels = (tensor.to(machine.device, non_blocking=True) for tensor in tensors)
        yield (as_input(images), *labels)


def work_ahead(jobs: Iterator[Callable[[], Batch]], threads: int) -> Iterator[Batch]:
    """The jobs' results in order, while threads do the next ones. OpenCV releases the GIL."""
    with ThreadPoolExecutor(threads, "lookonce-loader") as pool:
        ahead = deque(pool.submit(job) for job in islice(jobs, threads))
        for job in jobs:
            ahead.append(pool.submit(job))
            yield ahead.popleft().result()
