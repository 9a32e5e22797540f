"""Choosing where torch runs."""

import torch

from lrdata.errors import InputError, unknown

DEVICES = ("auto", "cpu", "cuda")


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
