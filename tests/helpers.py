import io
import json
import shutil
import struct
import sys
import tarfile
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

MAGIC = struct.pack("<I", 0xCED7230A)
BIN = Path(sys.executable).parent
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not on the PATH")


def rgb(encoded):
    return cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def psnr(first, second):
    return 10 * np.log10(255**2 / max(np.mean((first.astype(float) - second) ** 2), 1e-9))


def record(label, image=b""):
    """A RecordIO payload. A list of labels is stored as an array."""
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, 0, 0, *label) + image
    return struct.pack("<IfQQ", 0, label, 0, 0) + image


def write_recordio(path, records, index=True):
    """Write {key: payload}, cutting each payload at its aligned magic numbers as dmlc-core does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data, lines = bytearray(), []
    for key, payload in records.items():
        lines.append(f"{key}\t{len(data)}\n")
        cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
        parts = [
            payload[start:stop] for start, stop in zip([0, *(cut + 4 for cut in cuts)], [*cuts, None], strict=True)
        ]
        for part, flag in zip(parts, [1, *[2] * (len(cuts) - 1), 3] if cuts else [0], strict=True):
            data += MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
    path.write_bytes(data)
    if index:
        path.with_suffix(".idx").write_text("".join(lines))
    return path


def read_samples(folder):
    """{key: {extension: content}} in stored order, through the standard library alone."""
    samples = {}
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as tar:
            for member in tar:
                key, extension = member.name.split(".", 1)
                content = tar.extractfile(member).read()
                samples.setdefault(key, {})[extension] = json.loads(content) if extension == "json" else content
    return samples


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def invoke(app, *arguments, status=0):
    """Run a command in this process, and give what it printed. An unexplained exception fails the test."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
