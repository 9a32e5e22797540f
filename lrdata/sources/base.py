"""What every reader gives: an indexed list of faces."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lrdata.progress import SILENT, Reporter
from lrdata.randomness import Integers


@dataclass(frozen=True)
class Reading:
    """What a reader may need besides its path."""

    #: Frames a second to take from videos.
    fps: float = 1.0
    #: Where gzipped tars and videos are spooled. By default, the system's temporary folder.
    scratch: Path | None = None
    workers: int | None = None
    reporter: Reporter = SILENT


class Source(ABC):
    """Faces at positions 0 to N-1, all known before any is decoded. It is safe to use after a fork."""

    #: The format, as the manifest records it.
    kind: str
    path: Path
    #: The source's own names for its people.
    identities: Sequence[str]
    #: For each face, its person's place in `identities`.
    labels: Integers
    #: Changes when the content does.
    fingerprint: str
    #: The name of each image that could not be given a position, and why.
    left_out: Sequence[tuple[str, str]] = ()
    #: The share of its images that may be skipped before something must be wrong.
    skippable = 0.01

    def __len__(self) -> int:
        return len(self.labels)

    def most_skipped(self, images: int) -> int:
        """How many of `images` may be skipped: the source's share, or in a small set up to ten and a quarter."""
        return max(int(images * self.skippable), min(10, images // 4))

    @abstractmethod
    def name(self, position: int) -> str:
        """What the source calls this face."""

    @abstractmethod
    def read(self, position: int) -> bytes:
        """The face's encoded image."""
