"""How many images a run may skip before something must be wrong."""

from lrdata.align.faces import Faces
from lrdata.errors import InputError
from lrdata.shards.manifest import Skipped


class SkipLimit:
    """`share` of the images; by default 1%, or in a small set up to ten and a quarter."""

    def __init__(self, faces: Faces, share: float | None) -> None:
        self._faces = faces
        self.left_out = [Skipped(source=name, cause=cause) for name, cause in faces.source.left_out]
        # What the source left out counts against the whole source, even if only a part is wanted.
        self._counted = self.left_out[: len(self.left_out) * len(faces.positions) // len(faces.source)]
        self._total = total = len(faces.positions) + len(self._counted)
        self._most = max(total // 100, min(10, total // 4)) if share is None else int(share * total)

    def check(self, skipped: list[Skipped]) -> None:
        faults = self._counted + self._faults(skipped)
        if len(faults) > self._most:
            raise _too_many(faults, f"{self._total:,} images")

    def check_trial(self, skipped: list[Skipped], tried: int) -> None:
        """Also refuse a share so far over the limit that it is no accident of sampling."""
        if len(skipped) == tried or len(self._faults(skipped)) / tried > 0.3 + self._most / self._total:
            raise _too_many(skipped, f"the {tried} images tried")
        self.check(skipped)

    def _faults(self, skipped: list[Skipped]) -> list[Skipped]:
        return [image for image in skipped if not (self._faces.raw and self._faces.source.is_frame(image.source))]


def _too_many(skipped: list[Skipped], among: str) -> InputError:
    examples = "".join(f"\n  {image.source} {image.cause}" for image in skipped[:5])
    return InputError(f"{len(skipped):,} of {among} cannot be used, too many to skip without --max-skipped:{examples}")
