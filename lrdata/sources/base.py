"""What every reader gives: an indexed list of faces."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from lrdata.randomness import Integers


class Source(ABC):
    """Faces at positions 0 to N-1, all known before any is decoded. It is picklable, and safe to use after a fork."""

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

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def name(self, position: int) -> str:
        """What the source calls this face."""

    @abstractmethod
    def read(self, position: int) -> bytes:
        """The face's encoded image."""
