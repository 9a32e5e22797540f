"""RetinaFace with the MobileNet-0.25 backbone, run straight from its published weights."""

from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lrdata.errors import InputError
from lrdata.sources.toy import draw_face

MEAN_BGR = 104, 117, 123
#: The published weights share their names but not these, and the files do not say which they need: the activation's
#: slope below zero, and the sides of each level's two anchors.
VARIANTS = list(product((0.0, 0.1), (((16, 32), (64, 128), (256, 512)), ((10, 20), (32, 64), (128, 256)))))
#: For each stage of the backbone, the stride of each separable block.
STRIDES = (1, 2, 1, 2, 1), (2, 1, 1, 1, 1, 1), (2, 1)


class RetinaFace:
    def __init__(self, path: Path, confidence: float) -> None:
        self._confidence = confidence
        self._anchors: tuple[tuple[int, int], ...]
        try:
            stored = torch.load(path, "cpu", weights_only=True)
            self._weights = {name.removeprefix("module."): tensor for name, tensor in stored.items()}
            found, (self._slope, self._anchors) = max(
                (self._drawn_faces_found(*variant), variant) for variant in VARIANTS
            )
            if not found:
                raise ValueError
        except Exception:  # A file that is something else can fail in any way.
            raise InputError(f"{path} does not hold the weights of RetinaFace MobileNet-0.25") from None

    def __call__(self, image: NDArray[np.uint8]) -> NDArray[np.float64]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # OpenMP's pool does not survive a fork, and the workers fill the cores.
        try:
            with torch.inference_mode():
                levels = self._pyramid(
                    (torch.from_numpy(image).float() - torch.tensor(MEAN_BGR)).permute(2, 0, 1)[None]
                )
                found = [self._faces(number, level) for number, level in enumerate(levels)]
        finally:
            torch.set_num_threads(threads)
        scores, boxes, points = (np.concatenate(parts) for parts in zip(*found, strict=True))
        return points[list(cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), self._confidence, 0.4))]

    def _drawn_faces_found(self, slope: float, anchors: tuple[tuple[int, int], ...]) -> int:
        """Only the right variant puts landmarks where they are."""
        self._slope, self._anchors, found = slope, anchors, 0
        for person in range(4):
            pixels, landmarks = draw_face(person, 0)
            faces = self(np.pad(pixels[..., :3], [(24, 24), (24, 24), (0, 0)])) - 24
            found += bool((abs(faces - landmarks).max(axis=(1, 2)) < 10).any())
        return found

    def _unit(self, x: Tensor, name: str, first: int = 0, stride: int = 1, leaky: bool = True) -> Tensor:
        """A convolution, its BatchNorm, and its activation."""
        weight = self._weights[f"{name}.{first}.weight"]
        x = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2, groups=x.shape[1] // weight.shape[1])
        norm = (
            self._weights[f"{name}.{first + 1}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.leaky_relu(functional.batch_norm(x, *norm), self._slope * leaky)

    def _pyramid(self, x: Tensor) -> list[Tensor]:
        x, levels = self._unit(x, "body.stage1.0", stride=2), []
        for stage, strides in enumerate(STRIDES, 1):
            for block, stride in enumerate(strides, stage == 1):
                name = f"body.stage{stage}.{block}"
                x = self._unit(self._unit(x, name, stride=stride), name, first=3)
            levels.append(self._unit(x, f"fpn.output{stage}"))
        for lower in (1, 0):
            merged = levels[lower] + functional.interpolate(levels[lower + 1], scale_factor=2)
            levels[lower] = self._unit(merged, f"fpn.merge{lower + 1}")
        return levels

    def _faces(self, number: int, level: Tensor) -> tuple[NDArray[np.float64], ...]:
        """The scores, boxes and landmarks of one level's confident anchors."""
        name = f"ssh{number + 1}"
        wider = self._unit(level, f"{name}.conv5X5_1")
        widest = self._unit(wider, f"{name}.conv7X7_2")
        branches = (level, "conv3X3"), (wider, "conv5X5_2"), (widest, "conv7x7_3")
        context = torch.cat([self._unit(x, f"{name}.{branch}", leaky=False) for x, branch in branches], dim=1)

        def head(kind: str) -> NDArray[np.float64]:
            weight, bias = (self._weights[f"{kind}Head.{number}.conv1x1.{part}"] for part in ("weight", "bias"))
            return functional.conv2d(context, weight, bias)[0].permute(1, 2, 0).unflatten(2, (2, -1)).double().numpy()

        logits = head("Class")
        scores = 0.5 + 0.5 * np.tanh((logits[..., 1] - logits[..., 0]) / 2)
        rows, columns, anchors = confident = np.nonzero(scores > self._confidence)
        stride, sides = 8 << number, self._anchors[number]
        centres, side = (np.stack([columns, rows], axis=1) + 0.5) * stride, np.array(sides)[anchors, None]
        offsets = head("Bbox")[confident]
        sizes = side * np.exp(0.2 * offsets[:, 2:])
        boxes = np.hstack([centres + 0.1 * side * offsets[:, :2] - sizes / 2, sizes])
        points = centres[:, None] + 0.1 * side[:, None] * head("Landmark")[confident].reshape(-1, 5, 2)
        return scores[confident], boxes, points
