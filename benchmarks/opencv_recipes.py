"""The shipped recipes as a careful user writes them with OpenCV.

Careful means: blurs in float32 (several times faster than on uint8), OpenCV's own noise generator, and a closed-form
similarity. Each takes a `Face` and gives the image to encode and its record, whose last step has the JPEG quality.
"""

from typing import NamedTuple

import cv2
import numpy as np

POINTS = [38.2946 + 51.6963j, 73.5318 + 51.5014j, 56.0252 + 71.7366j, 41.5493 + 92.3655j, 70.7299 + 92.2041j]
CENTRE = sum(POINTS) / 5
HIGH_QUALITY = {"stage": "jpeg", "quality": 95}


class Face(NamedTuple):
    #: The crop, or a raw photo.
    image: np.ndarray
    #: A raw photo's, as complex numbers.
    landmarks: list = POINTS
    #: From an image to its landmarks, or None.
    detect: object = None


def fit(landmarks):
    centre = sum(landmarks) / 5
    gain = sum((m - centre).conjugate() * (p - CENTRE) for m, p in zip(landmarks, POINTS, strict=True))
    gain /= sum(abs(m - centre) ** 2 for m in landmarks)
    shift = CENTRE - gain * centre
    return [gain.real, -gain.imag, shift.real, gain.imag, gain.real, shift.imag]


def warp(image, matrix, size=112, border=cv2.BORDER_REPLICATE):
    return cv2.warpAffine(image, np.reshape(matrix, (2, 3)), (size, size), borderMode=border)


def misalign(image, landmarks, reach, rng):
    matrix = fit([point + complex(rng.uniform(-reach, reach), rng.uniform(-reach, reach)) for point in landmarks])
    return warp(image, matrix), {"stage": "misalign", "matrix": matrix}


def resize(image, size, method=cv2.INTER_CUBIC):
    return cv2.resize(image, (size, size), interpolation=method)


def normal(size, sigma):
    return cv2.randn(np.empty((size, size * 3), np.float32), 0, sigma).reshape(size, size, 3)


def to_bytes(image):
    return cv2.convertScaleAbs(cv2.threshold(image, 0, 0, cv2.THRESH_TOZERO, dst=image)[1])


def agd(face, rng):
    image, misalignment = misalign(face.image, face.landmarks, 3, rng)
    image = image.astype(np.float32)
    if rng.random() < 2 / 3:
        sigma = rng.uniform(0.1, 10)
        image = cv2.GaussianBlur(image, (41, 41), sigma)
        blur = {"stage": "gaussian_blur", "size": 41, "sigma": [sigma, sigma]}
    else:
        angle = rng.choice([0, 90])
        image = cv2.filter2D(image, -1, np.full((7, 1) if angle else (1, 7), 1 / 7, np.float32))
        blur = {"stage": "motion_blur", "length": 7, "angle": angle}
    size, spread = rng.choice([110, 100, 80, 60]), rng.uniform(0, 20)
    image = resize(image, size)
    image += normal(size, spread)
    return to_bytes(resize(image.clip(0, 255, out=image), 112)), [
        misalignment,
        blur,
        {"stage": "resize", "size": size},
        {"stage": "noise", "sigma": spread},
        {"stage": "resize", "size": 112},
        {"stage": "jpeg", "quality": rng.choice([20, 40, 60, 80])},
    ]


def downsample(face, rng):
    """OpenCV has no antialiased bicubic, so it shrinks by area."""
    size = rng.choice([30, 25, 20, 15])
    steps = [{"stage": "resize", "size": size}, {"stage": "resize", "size": 112}, HIGH_QUALITY]
    return resize(resize(face.image, size, cv2.INTER_AREA), 112), steps


def cdl(face, rng):
    image, steps = downsample(face, rng)
    size, angle = rng.choice([100, 90, 80, 70]), rng.uniform(-4, 4)
    middle = slice((112 - size) // 2, (112 + size) // 2)
    image = warp(image[middle, middle], cv2.getRotationMatrix2D([(size - 1) / 2] * 2, angle, 1), size)
    more = [{"stage": "crop", "size": size}, {"stage": "rotate", "angle": angle}]
    return resize(image, 112), [*steps[:2], *more, *steps[1:]]


def cdl_dsa(face, rng):
    size, (a, _, _, b, _, _) = rng.choice([30, 20]), fit(face.landmarks)
    factor = size / 112 * abs(complex(a, b))
    small = cv2.resize(face.image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
    image = cv2.resize(small, face.image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    matrix = fit(face.detect(image) or face.landmarks)
    return warp(image, matrix), [{"stage": "shrink_then_align", "size": size, "matrix": matrix}, HIGH_QUALITY]


def camera(face, rng):
    size = round(rng.uniform(5, 25) * 112 / 35.24)
    sigma = rng.uniform(0.2, 0.8) * 112 / size
    image, steps = cv2.GaussianBlur(face.image.astype(np.float32), (0, 0), sigma), [{"stage": "blur", "sigma": sigma}]
    if rng.random() < 0.3:
        length, angle = round(rng.uniform(1, 3) * 112 / size) | 1, rng.uniform(0, 180)
        line = np.zeros((length, length), np.float32)
        line[length // 2] = 1
        line = warp(line, cv2.getRotationMatrix2D([length // 2] * 2, angle, 1), length, cv2.BORDER_CONSTANT)
        image = cv2.filter2D(image, -1, line / line.sum())
        steps.append({"stage": "motion_blur", "length": length, "angle": angle})
    stops, electrons, read = rng.uniform(-1, 0.5), rng.choice([250, 1000, 4000]), rng.uniform(1, 4)
    light = np.square(np.minimum(resize(image, size, cv2.INTER_AREA) * (2 ** (stops / 2) / 255), 1))
    light += normal(size, 1) * np.sqrt(light / electrons + (read / electrons) ** 2)
    red, blue, quality = rng.uniform(0.92, 1.08), rng.uniform(0.92, 1.08), rng.randint(50, 95)
    image = cv2.multiply(np.sqrt(light.clip(0, 1)), (255 * blue, 255, 255 * red, 0), dtype=cv2.CV_8U)
    image = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)
    image, misalignment = misalign(resize(image, 112), POINTS, 0.75 * 112 / size, rng)
    return image, [
        *steps,
        {"stage": "resize", "size": size},
        {"stage": "exposure", "stops": stops},
        {"stage": "sensor_noise", "electrons": electrons, "read": read},
        {"stage": "colour_shift", "red": red, "blue": blue},
        {"stage": "jpeg", "quality": quality},
        {"stage": "resize", "size": 112},
        misalignment,
        HIGH_QUALITY,
    ]


RECIPES = {"agd": agd, "camera": camera, "cdl": cdl, "cdl-dsa": cdl_dsa, "downsample": downsample, "none": None}
