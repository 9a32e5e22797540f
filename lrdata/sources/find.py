"""From what a user types after `--src` to the reader for it."""

import os
from pathlib import Path

from lrdata.errors import InputError, unknown
from lrdata.sources.base import Source
from lrdata.sources.folders import IdentityFolders, is_junk
from lrdata.sources.recordio import RecordIO

#: Each dataset's name, and the folders that it is distributed as, the best first.
DATASETS = {
    "casia": ("faces_webface_112x112", "CASIA-WebFace"),
    "ms1m": ("ms1m-retinaface-t1", "faces_emore", "faces_ms1m_112x112"),
    "ms1mv2": ("faces_emore",),
    "ms1mv3": ("ms1m-retinaface-t1",),
    "webface4m": ("webface4m", "WebFace4M", "WebFace260M"),
    "glint360k": ("glint360k",),
    "vggface2": ("faces_vgg_112x112",),
}


def open_source(src: str | Path) -> Source:
    """Index a dataset: `"toy"`, a name in `DATASETS`, or a path, whose form is worked out."""
    if src == "toy":
        from lrdata.sources.toy import ToyFaces

        return ToyFaces()
    path = _find(src).absolute()
    if path.is_dir():
        records = [file for file in sorted(path.glob("*.rec")) if not is_junk(file.name)]
        if not records:
            return IdentityFolders(path)
        if len(records) > 1 and path / "train.rec" not in records:
            raise InputError(f"{path} holds several .rec files; give one of {', '.join(file.name for file in records)}")
        path = records[0] if len(records) == 1 else path / "train.rec"
    return RecordIO(path.with_suffix(".rec") if path.suffix == ".idx" else path)


def _find(src: str | Path) -> Path:
    name = src.lower() if isinstance(src, str) else ""
    root = Path(os.environ.get("LRDATA_ROOT") or "data").expanduser()
    # A name comes before a folder that happens to share it, such as the output of an earlier run.
    places = [*(root / folder for folder in DATASETS.get(name, ())), Path(src).expanduser()]
    for place in places:
        if place.exists():
            return place
    if name in DATASETS:
        looked = ", ".join(str(place.absolute()) for place in places[:-1])
        raise InputError(
            f"{src} was not found; looked for {looked}. The download is called {DATASETS[name][0]}. "
            "Unpack it there, set LRDATA_ROOT to the folder that holds it, or give its path"
        )
    raise InputError(f"there is no file or folder {src}; {unknown('dataset', str(src), ['toy', *DATASETS])}")
