"""A shard set as a stock `webdataset` pipeline, for a trainer of one's own."""

from pathlib import Path
from typing import Any

import orjson
import webdataset
from webdataset.cache import FileCache, StreamingOpen

from lrdata.errors import InputError
from lrdata.images import decode, to_rgb
from lrdata.shards.manifest import read_manifest, require_whole


def as_webdataset(folder: str | Path, shuffle: bool = True, **options: Any) -> Any:
    """A `WebDataset` of the set's samples, with images as RGB uint8 arrays. `options` go to its constructor."""
    folder = Path(folder).resolve()
    shards = read_manifest(folder).shards
    for shard in shards:
        require_whole(folder, shard)
    if {"?", "#"} & set(str(folder)):
        raise InputError(f"webdataset takes a path for a URL, and so cannot open {folder}; rename it without ? or #")
    defaults = {"shardshuffle": False, "nodesplitter": webdataset.split_by_node, "empty_check": False}
    dataset = webdataset.WebDataset([str(folder / shard.file) for shard in shards], **defaults | options)
    if shuffle:
        # Its own shardshuffle gives the same order in every epoch.
        opener = next(i for i, stage in enumerate(dataset.pipeline) if isinstance(stage, (StreamingOpen, FileCache)))
        dataset.pipeline.insert(opener, webdataset.shuffle(len(shards)))
        dataset = dataset.shuffle(1000)
    return dataset.map(_decoded)


def _decoded(sample: dict[str, Any]) -> dict[str, Any]:
    """webdataset's own `decode` would unpickle whatever a tampered shard offered it."""
    images = {name: to_rgb(decode(data)) for name, data in sample.items() if name.endswith("jpg")}
    return {"__key__": sample["__key__"], "cls": int(sample["cls"]), "json": orjson.loads(sample["json"]), **images}
