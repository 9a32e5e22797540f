"""The ArcFace template and the least-squares similarity fit."""

from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: Of shape (..., 2): x and y.
Points = NDArray[np.float64]
CROP_SIZE: Final = 112

#: x and y of the image-left eye, the other eye, the nose, and the two mouth corners.
TEMPLATE: Final = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)

#: By how many landmarks a set marks: the eyes; those, the nose and the mouth's centre; or all five.
TARGETS: Final = {2: TEMPLATE[:2], 4: np.vstack([TEMPLATE[:3], TEMPLATE[3:].mean(axis=0)]), 5: TEMPLATE}
EYE_DISTANCE: Final = float(np.linalg.norm(TEMPLATE[1] - TEMPLATE[0]))


def fit_similarity(landmarks: NDArray[np.float64]) -> NDArray[np.float64]:
    """The (..., 2, 3) similarities that best carry (..., N, 2) `landmarks` onto the template."""
    # In the complex plane a similarity is z -> gain * z + shift, so the fit is a linear regression.
    source = landmarks[..., 0] + 1j * landmarks[..., 1]
    target = TARGETS[landmarks.shape[-2]] @ np.array([1, 1j])
    centre = source.mean(axis=-1)
    spread = source - centre[..., None]
    gain = (spread.conj() * (target - target.mean())).sum(axis=-1) / (abs(spread) ** 2).sum(axis=-1)
    return similarity(gain, target.mean() - gain * centre)


def similarity(gain: NDArray[np.complex128], shift: NDArray[np.complex128]) -> NDArray[np.float64]:
    entries = [gain.real, -gain.imag, shift.real, gain.imag, gain.real, shift.imag]
    return np.stack(entries, axis=-1).reshape(*gain.shape, 2, 3)


def transform(points: NDArray[np.float64], matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """Carry (..., N, 2) `points` by (..., 2, 3) matrices."""
    return points @ matrix[..., :2].swapaxes(-1, -2) + matrix[..., None, :, 2]


def size_at(ipd: ArrayLike) -> NDArray[np.int64]:
    """The side of a crop whose eyes are `ipd` pixels apart."""
    return np.rint(np.multiply(ipd, CROP_SIZE / EYE_DISTANCE)).astype(np.int64)


def resolution_class(ipd: float) -> str:
    """Peng et al.'s scale, by the pixels between the eyes."""
    return "HR" if ipd > 50 else "ULR" if ipd >= 25 else "MLR" if ipd >= 13 else "VLR"
