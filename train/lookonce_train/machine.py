"""Where a run computes: its device, its precision, and its place among torchrun's processes."""

from __future__ import annotations

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import cv2
import torch
from torch import distributed, nn

from lookonce.errors import InvalidValueError, LookonceError
from lookonce_train.depthwise import quicken_depthwise

_PATIENCE = timedelta(hours=2)  # the other processes wait while the first validates
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Machine:
    device: torch.device
    half: torch.dtype | None  # what autocast computes in
    rank: int = 0
    processes: int = 1

    @property
    def leads(self) -> bool:
        """Only the first process validates and writes."""
        return self.rank == 0

    def __str__(self) -> str:
        precision = str(self.half or torch.float32).removeprefix("torch.")
        return f"{self.device} in {precision}" + (f", {self.processes} processes" if self.processes > 1 else "")

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    def place(self, network: nn.Module) -> None:
        """Move a network here, in the form that this device trains fastest."""
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cpu" and self.half:
            quicken_depthwise(network)

    def share_gradients(self, module: nn.Module) -> nn.Module:
        if self.processes == 1:
            return module
        return nn.parallel.DistributedDataParallel(module, static_graph=True)

    def mean(self, values: torch.Tensor) -> list[float]:
        """Each value's mean over the processes."""
        if self.processes > 1:
            distributed.all_reduce(values)
        return [value / self.processes for value in values.tolist()]

    def leaders(self, value: float) -> float:
        """The first process's `value`."""
        if self.processes == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, 0)
        return shared.item()

    def seed(self, seed: int) -> None:
        """Unlike `torch.manual_seed`, this is cheap enough to call at every step."""
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)


@contextmanager
def open_machine(device_name: str, amp: bool) -> Iterator[Machine]:
    """Choose the device, and join the other processes if torchrun started this one."""
    processes = int(os.environ.get("WORLD_SIZE", "1"))
    device = _choose_device(device_name, processes)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    else:
        _keep_freed_memory()
    if processes > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    opencv_threads = cv2.getNumThreads()
    cv2.setNumThreads(0)  # its pool would fight PyTorch's for the cores, over pictures too small to share out
    try:
        yield Machine(device, _half(device) if amp else None, distributed.get_rank() if processes > 1 else 0, processes)
    except torch.OutOfMemoryError as error:
        raise LookonceError(f"{device} ran out of memory. Start again with a smaller --batch or --size.") from error
    finally:
        cv2.setNumThreads(opencv_threads)
        if processes > 1:
            distributed.destroy_process_group()


def _choose_device(name: str, processes: int) -> torch.device:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
        raise InvalidValueError(f"device is {name!r}; expected auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ["LOCAL_RANK"] if processes > 1 else name.partition(":")[2] or 0)
    if index >= (count := torch.cuda.device_count()):
        raise LookonceError(f"PyTorch sees {count} CUDA devices, so there is no cuda:{index}. Use --device cpu.")
    return torch.device("cuda", index)


def _half(device: torch.device) -> torch.dtype | None:
    """A 16-bit type only where the hardware computes in it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def _keep_freed_memory() -> None:
    """glibc gives large blocks back to the system, so each step would fault all its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        for threshold in _M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD:
            ctypes.CDLL(None).mallopt(threshold, 2**30)
