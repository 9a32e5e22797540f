"""Users' image tensors as pixels, and back."""

import torch
from torch import Tensor
from torch.nn import functional

from lrdata.errors import InputError
from lrdata.images import Pixels
from lrdata.randomness import Integers

#: How far past 0 and 1 a bicubic resize may take a value.
OVERSHOOT = 0.25


def to_pixels(images: Tensor) -> Tensor:
    """uint8 BGRX of shape (N, H, W, 4), from RGB that is uint8, or floats from 0 to 1."""
    rgb = _channels_last(images)
    if rgb.is_floating_point() and bool(((rgb - 0.5).abs() <= 0.5 + OVERSHOOT).all()):
        rgb = (rgb.float() * 255).round().clamp(0, 255).byte()
    if rgb.dtype != torch.uint8:
        raise InputError(f"expected uint8, or floats from 0 to 1, not this {images.dtype}; degrade before normalising")
    return functional.pad(rgb.flip(3), (0, 1), value=255).contiguous()


def with_rows(images: Tensor, rows: Integers, pixels: Tensor | Pixels) -> Tensor:
    """A copy of `images`, with `pixels` in those rows of the batch."""
    rgb, result = torch.as_tensor(pixels, device=images.device)[..., :3].flip(3), images.detach().clone()
    _channels_last(result)[rows] = (rgb / 255).to(images.dtype) if images.is_floating_point() else rgb
    return result


def _channels_last(images: Tensor) -> Tensor:
    """A view of them as a batch."""
    batch = images[None] if images.ndim == 3 else images
    if batch.ndim != 4 or 3 not in (batch.shape[1], batch.shape[3]) or 0 in batch.shape[1:]:
        raise InputError(f"expected RGB of shape (3, H, W) or (N, 3, H, W), not {tuple(images.shape)}")
    return batch.permute(0, 2, 3, 1) if batch.shape[1] == 3 else batch
