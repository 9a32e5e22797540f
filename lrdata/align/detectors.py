"""Finding a photo's face: YuNet through OpenCV, or RetinaFace through torch."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from lrdata.align.photo import Photo
from lrdata.align.template import EYE_DISTANCE, TEMPLATE, Points, transform
from lrdata.errors import InputError
from lrdata.files import sha256, user_path
from lrdata.images import Pixels

#: From a BGR image whose sides are multiples of 32 to the (N, 5, 2) landmarks of the faces in it.
Network = Callable[[NDArray[np.uint8]], Points]

YUNET_ON_THE_HUB = "opencv/face_detection_yunet", "face_detection_yunet_2023mar.onnx"
CONFIDENCE = 0.6
#: A photo's longer side is brought into this range first.
SIDES = 128, 640
#: A detection whose landmarks lie farther than this from the known ones, in crop pixels, is not this face.
FARTHEST = 0.5 * EYE_DISTANCE


class Detector:
    """`weights` is `"yunet"`, to download it, a YuNet `.onnx`, or a RetinaFace MobileNet-0.25 `.pth`."""

    def __init__(self, weights: str | Path) -> None:
        path = _download_yunet() if weights == "yunet" else user_path(weights)
        if path.suffix.lower() not in (".onnx", ".pth") or not path.is_file():
            raise InputError(f"the detector {weights} is not yunet, a YuNet .onnx file or a RetinaFace .pth file")
        self.sha256 = sha256(path)
        if path.suffix.lower() == ".onnx":
            self._network = _yunet(path)
        else:
            from lrdata.align.retinaface import RetinaFace

            self._network = RetinaFace(path, CONFIDENCE)

    def faces(self, photo: Pixels) -> Points:
        """The landmarks of every face, to a hundredth of a pixel, as a landmark file holds them."""
        size = np.array(photo.shape[1::-1])
        scaled = np.maximum(np.rint(size * np.clip(size.max(), *SIDES) / size.max()), 1).astype(int)
        method = cv2.INTER_AREA if scaled.max() < size.max() else cv2.INTER_CUBIC
        image = np.asarray(cv2.resize(photo, scaled.tolist(), interpolation=method), np.uint8)[..., :3]
        # The networks miss a face that fills the frame.
        margin = int(scaled.max()) // 8
        padded = np.pad(image, [*((margin, margin + -(side + 2 * margin) % 32) for side in image.shape[:2]), (0, 0)])
        return ((self._network(padded) - margin + 0.5) * size / scaled - 0.5).round(2)

    def subject(self, photo: Pixels) -> Points | None:
        """The landmarks of the person whom the photo is of: the large face near its middle."""
        faces = self.faces(photo)
        if not len(faces):
            return None
        off_centre = np.linalg.norm(faces.mean(axis=1) - np.array(photo.shape[1::-1]) / 2, axis=1)
        return faces[np.argmax(np.linalg.norm(np.ptp(faces, axis=1), axis=1) - off_centre)]

    def again(self, photo: Photo) -> Points | None:
        """The landmarks that it finds for a face whose place is already known."""
        faces = self.faces(photo.pixels)
        errors = np.linalg.norm(transform(faces, photo.alignment) - TEMPLATE, axis=2).mean(axis=1)
        return faces[errors.argmin()] if errors.min(initial=np.inf) < FARTHEST else None


def yunet_if_available() -> Detector | None:
    try:
        return Detector("yunet")
    except InputError:
        return None


def _download_yunet() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(*YUNET_ON_THE_HUB))
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        raise InputError(
            f"cannot download the YuNet detector, {'/'.join(YUNET_ON_THE_HUB)} on huggingface.co "
            f"({type(error).__name__}). Give a copy with --detector FILE, or the landmarks with --landmarks FILE"
        ) from None


def _yunet(path: Path) -> Network:
    def detect(image: NDArray[np.uint8]) -> Points:
        network.setInputSize(image.shape[1::-1])
        found = network.detect(image)[1]
        return np.empty((0, 5, 2)) if found is None else found[:, 4:14].reshape(-1, 5, 2).astype(np.float64)

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # It warns of its own engine's settings.
    try:
        network = cv2.FaceDetectorYN.create(str(path), "", (320, 320), CONFIDENCE)
        detect(np.zeros((160, 192, 3), np.uint8))
    except cv2.error:
        raise InputError(f"{path} is not a YuNet model that OpenCV {cv2.__version__} can run") from None
    return detect
