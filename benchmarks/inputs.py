"""Large inputs in each form, made by cycling through a small source's faces."""

import io
import struct
import subprocess
import tarfile
import zipfile
from itertools import islice

import lrdata


def cycled(src, images):
    """(class, JPEG) pairs. Each lap through the source brings new classes."""
    source = lrdata.open_source(src)
    faces = [source.read(position) for position in range(min(images, len(source)))]
    for number in range(images):
        lap, position = divmod(number, len(faces))
        yield int(source.labels[position]) + lap * len(source.identities), faces[position]


def as_recordio(faces, folder):
    with (folder / "train.rec").open("wb") as file, (folder / "train.idx").open("w") as index:
        for key, (label, jpeg) in enumerate(faces):
            payload = struct.pack("<IfQQ", 0, label, key, 0) + jpeg
            index.write(f"{key}\t{file.tell()}\n")
            file.write(struct.pack("<II", 0xCED7230A, len(payload)) + payload + bytes(-len(payload) % 4))
    return folder / "train.rec"


def as_folders(faces, folder, suffix=".jpg"):
    for number, (label, jpeg) in enumerate(faces):
        (folder / str(label)).mkdir(exist_ok=True)
        (folder / str(label) / f"{number}{suffix}").write_bytes(jpeg)
    return folder


def as_zip(faces, folder):
    with zipfile.ZipFile(folder / "faces.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number, (label, jpeg) in enumerate(faces):
            archive.writestr(f"{label}/{number}.jpg", jpeg)
    return folder / "faces.zip"


def as_tars(faces, folder, gzipped=False):
    numbered = enumerate(faces)
    while part := list(islice(numbered, 1000)):
        with tarfile.open(folder / f"{part[0][0]}.tar{'.gz' * gzipped}", "w:gz" if gzipped else "w") as tar:
            for number, (label, jpeg) in part:
                for extension, data in (("jpg", jpeg), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{number}.{extension}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return folder


def as_shards(faces, folder):
    lrdata.make_shards(as_recordio(faces, folder), folder / "shards", recipe="none")
    return folder / "shards"


def as_videos(faces, folder):
    """H.264 at one frame a second, 500 frames to a file."""
    faces = iter(faces)
    while part := list(islice(faces, 500)):
        (folder / str(part[0][0])).mkdir()
        reading = ["ffmpeg", "-v", "error", "-f", "image2pipe", "-framerate", "1", "-c:v", "mjpeg", "-i", "-"]
        output = folder / str(part[0][0]) / "clip.mp4"
        subprocess.run([*reading, "-pix_fmt", "yuv420p", output], input=b"".join(jpeg for _, jpeg in part), check=True)
    return folder
