"""The terms of attention-guided distillation (Ullah 2025, eq. 4.5 and 4.12 to 4.14)."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

Reduction = Literal["sum", "mean"]


def attention_map(activations: Tensor) -> Tensor:
    """(N, C, H, W) to (N, H * W): the sum over channels of the squares, scaled to unit length."""
    return functional.normalize(activations.square().sum(dim=1).flatten(1))


def squared_distance(student: Tensor, teacher: Tensor, reduction: Reduction) -> Tensor:
    """Reduced within each sample, then averaged over the batch."""
    squares = (student - teacher).square()
    return squares.sum(dim=1).mean() if reduction == "sum" else squares.mean()


def attention_loss(student: Sequence[Tensor], teacher: Sequence[Tensor], reduction: Reduction) -> Tensor:
    """The squared distances between the two networks' attention maps, added over the stages."""
    pairs = zip(map(attention_map, student), map(attention_map, teacher), strict=True)
    return torch.stack([squared_distance(ours, theirs, reduction) for ours, theirs in pairs]).sum()
