"""Drawn faces, for trying the toolkit with no dataset. They show no real person.

Colours come from small shared palettes and shift with the light, so identity lies mostly in fine detail: the shapes of
eyes, brows, nose and lips, and a few moles and lines. That is what low resolution takes away.
"""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from lrdata.align.template import CROP_SIZE, TEMPLATE, Points, fit_similarity
from lrdata.images import Pixels, encode_jpeg, from_rgb
from lrdata.sources.base import Source

Colour = tuple[int, ...]

#: Raise it when the drawing changes, so that old and new faces never share a shard set.
DRAWING_VERSION = 1
TRAINING_PEOPLE = range(400)
OVERSAMPLING = 2
SKINS = ((236, 200, 174), (205, 158, 124), (150, 106, 78))
HAIRS = ((38, 30, 28), (96, 64, 40), (168, 136, 84))
IRISES = ((70, 44, 26), (60, 110, 170), (70, 124, 76), (24, 20, 20))
_CIRCLE = np.stack([np.cos(np.linspace(0, 2 * np.pi, 24)), np.sin(np.linspace(0, 2 * np.pi, 24))], axis=1)
_SPAN = np.linspace(-1, 1, 9)
_RAMP = np.linspace(-1, 1, CROP_SIZE, dtype=np.float32)


class ToyFaces(Source):
    """`images_each` pictures of each of `people`. A person's number alone fixes their face."""

    kind = "toy"

    def __init__(self, people: range = TRAINING_PEOPLE, images_each: int = 12) -> None:
        self.path = Path("toy")
        self._people, self._images_each = people, images_each
        self.identities = [f"person{person:04d}" for person in people]
        self.labels = np.repeat(np.arange(len(people)), images_each)
        self.fingerprint = f"toy-{DRAWING_VERSION}-{people.start}-{people.stop}-{images_each}"

    def name(self, position: int) -> str:
        person, image = divmod(position, self._images_each)
        return f"{self.identities[person]}/{image:03d}.jpg"

    def read(self, position: int) -> bytes:
        person, image = divmod(position, self._images_each)
        return encode_jpeg(draw_face(self._people[person], image)[0])


class _Person:
    """What stays the same in every picture of someone."""

    def __init__(self, number: int) -> None:
        random = Random(f"person {number}")
        between = random.uniform
        self.skin, self.hair, self.iris = random.choice(SKINS), random.choice(HAIRS), random.choice(IRISES)
        self.face = between(35, 41), between(47, 53)
        self.hairline, self.parting = between(22, 32), between(-5, 5)
        self.eye, self.eye_gap = (between(5.5, 9), between(2.4, 4.6)), between(-2, 2)
        self.brow_height, self.brow_tilt, self.brow_arch = between(7, 12), between(-2.5, 2.5), between(0, 3)
        self.brow_width, self.brow_length = between(1, 3.8), between(6, 10.5)
        self.nose_width, self.nose_drop = between(4, 9), between(-3, 3)
        self.mouth_width, self.lips = between(-3.5, 3), (between(1, 4), between(1.5, 5))
        self.glasses, self.moustache = random.random() < 0.25, random.random() < 0.2
        self.moles = [(between(26, 86), between(60, 98), between(0.9, 1.7)) for _ in range(random.randint(1, 4))]
        self.forehead_lines, self.cheek_lines = random.randint(0, 2), random.random() < 0.4


_person = lru_cache(maxsize=4096)(_Person)


@dataclass
class _Pen:
    """Draws in the coordinates of a frontal face, turned by `yaw` and then aligned."""

    canvas: ImageDraw.ImageDraw
    yaw: float
    alignment: Points

    def place(self, points: Points, depth: float) -> list[float]:
        aligned = (points + np.array([self.yaw * depth, 0])) @ self.alignment[:, :2].T + self.alignment[:, 2]
        placed: list[float] = ((aligned + 0.5) * OVERSAMPLING).ravel().tolist()
        return placed

    def fill(self, points: Points, colour: Colour, depth: float = 1) -> None:
        self.canvas.polygon(self.place(points, depth), fill=colour)

    def line(self, points: Points, colour: Colour, width: float, depth: float = 1) -> None:
        self.canvas.line(self.place(points, depth), fill=colour, width=round(width * OVERSAMPLING))


def _oval(x: float, y: float, half_width: float, half_height: float) -> Points:
    return _CIRCLE * (half_width, half_height) + (x, y)


def _arc(x: float, y: float, half_width: float, sag: float, tilt: float = 0) -> Points:
    return np.array([x + half_width * _SPAN, y + sag * (1 - _SPAN**2) + tilt * _SPAN]).T


def _shade(colour: Colour, *gains: float) -> Colour:
    return tuple(int(value * gain) for value, gain in zip(colour, gains * 3, strict=False))


def draw_face(number: int, image: int) -> tuple[Pixels, Points]:
    """One picture of person `number`, aligned as a detector would align it, and its five true landmarks."""
    person, random = _person(number), Random(f"person {number} image {image}")
    between = random.uniform
    gap, wide = person.eye_gap, person.mouth_width
    frontal = TEMPLATE + np.array([[-gap, 0], [gap, 0], [0, person.nose_drop], [-wide, 0], [wide, 0]])
    yaw = between(-4, 4)
    landmarks = frontal + np.outer([1, 1, 1.6, 1, 1], [yaw, 0])
    alignment = fit_similarity(landmarks + np.reshape([random.gauss(0, 0.8) for _ in range(10)], (5, 2)))

    picture = Image.new("RGB", (CROP_SIZE * OVERSAMPLING,) * 2, tuple(random.randint(60, 190) for _ in range(3)))
    pen = _Pen(ImageDraw.Draw(picture), yaw, alignment)
    _draw_head(pen, person, random)
    _draw_eyes(pen, person, random, frontal)
    _draw_nose_and_mouth(pen, person, random, frontal)

    light = between(0.75, 1.1) + between(-0.2, 0.2) * _RAMP + between(-0.1, 0.1) * _RAMP[:, None]
    tint = np.array([between(0.92, 1.08) for _ in range(3)], np.float32)
    lit = np.asarray(picture.reduce(OVERSAMPLING)) * (light[..., None] * tint)
    return from_rgb(lit.clip(0, 255).astype(np.uint8)), landmarks @ alignment[:, :2].T + alignment[:, 2]


def _draw_head(pen: _Pen, person: _Person, random: Random) -> None:
    width, height = person.face
    crease = _shade(person.skin, 0.72)
    pen.fill(_oval(56, 46, width + random.uniform(3, 9), random.uniform(46, 60)), person.hair, depth=-0.3)
    pen.fill(_oval(56, 116, 24, 26), _shade(person.skin, 0.85), depth=0)
    pen.fill(_oval(56, 60, width, height), person.skin, depth=0)
    hairline = person.hairline + random.uniform(-4, 4)
    fringe = _arc(56, hairline + 8, width + 2, -12, person.parting + random.uniform(-3, 3))
    pen.fill(np.vstack([fringe, _arc(56, hairline, -width - 2, -32)]), person.hair, depth=0)
    for line in range(person.forehead_lines):
        pen.line(_arc(56, 37 - 3.5 * line, 16, -1.5), crease, 0.8)
    for side in (-1, 1) if person.cheek_lines else ():
        pen.line(_arc(56 + side * 16, 81, side * 5, -2, 7), crease, 0.8)
    for x, y, radius in person.moles:
        pen.fill(_oval(x, y, radius, radius), _shade(person.skin, 0.35))


def _draw_eyes(pen: _Pen, person: _Person, random: Random, landmarks: Points) -> None:
    width, height = person.eye[0], person.eye[1] * random.uniform(0.85, 1.1)
    gaze, raised = random.uniform(-1.5, 1.5), random.uniform(-0.8, 0.8)
    for side, (x, y) in zip((-1, 1), landmarks[:2], strict=True):
        pen.fill(_oval(x, y, width, height), (238, 236, 230))
        pen.fill(_oval(x + gaze, y, 3, min(3, height)), person.iris)
        pen.fill(_oval(x + gaze, y, 1.1, 1.1), (10, 10, 10))
        pen.line(_arc(x, y, width, -height), (40, 28, 24), 1)
        brow = _arc(x, y - person.brow_height - raised, person.brow_length, -person.brow_arch, side * person.brow_tilt)
        pen.line(brow, _shade(person.hair, 0.8), person.brow_width)
        if person.glasses:
            pen.line(_oval(x, y + 1, 12.5, 8.5), (30, 30, 36), 1, depth=1.2)


def _draw_nose_and_mouth(pen: _Pen, person: _Person, random: Random, landmarks: Points) -> None:
    x, y = landmarks[2]
    width = person.nose_width
    pen.fill(np.array([[x, 54], [x + width, y + 2], [x - width, y + 2]]), _shade(person.skin, 0.9), depth=1.5)
    for side in (-1, 1):
        pen.fill(_oval(x + side * width * 0.6, y + 2.5, 1.9, 1.1), _shade(person.skin, 0.4), depth=1.5)
    x, y = landmarks[3:].mean(axis=0)
    width, smile = (landmarks[4, 0] - landmarks[3, 0]) / 2, random.uniform(-1, 3)
    upper, lower = person.lips
    if person.moustache:
        pen.line(_arc(x, y - 6, width - 2, -2.5), person.hair, 2.5)
    lips = np.vstack([_arc(x, y, width, smile - upper), _arc(x, y, -width, smile + lower)])
    pen.fill(lips, _shade(person.skin, 0.88, 0.56, 0.62))
    pen.line(_arc(x, y, width, smile), (70, 30, 30), random.uniform(0.6, 1.6))
