"""Choosing where torch runs."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lrdata.errors import InputError, unknown

CPU = torch.device("cpu")
DEVICES = ("auto", "cpu", "cuda")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
#: Held by the outermost block, which alone puts the settings back.
_reusing = threading.Lock()


def pick_device(name: str = "auto") -> torch.device:
    """CUDA where there is one and else the CPU, unless `name` insists."""
    if name not in DEVICES:
        raise InputError(unknown("device", name, DEVICES))
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError(f"cuda was asked for, but torch {torch.__version__} finds no GPU")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return str(torch.cuda.get_device_name(device))
    return f"the CPU (threads: {torch.get_num_threads()})"


@contextmanager
def tuned_for(device: torch.device) -> Iterator[None]:
    """For the same shapes many times over. The process is left as it was found."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with reusing_memory(device):
            yield
    finally:
        torch.backends.cudnn.benchmark = before


@contextmanager
def reusing_memory(device: torch.device) -> Iterator[None]:
    """glibc gives each large tensor back to the kernel, and faulting the pages in again takes a fifth of a CPU step."""
    if device.type != "cpu" or sys.platform != "linux" or not _reusing.acquire(blocking=False):
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65536)
        # Where its own rule ends up in a program that frees large blocks.
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
        _reusing.release()
