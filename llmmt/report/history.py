"""How the systems were made: filtering, overlap with held-out text, and training."""

from pydantic import BaseModel


class Training(BaseModel):
    name: str
    stage: str
    curve: list[dict[str, float]]
    """Each point has `step`, `tokens`, and whatever was measured there."""
    kept: list[int]
    """The updates whose weights became the model."""

    @property
    def updates(self) -> float:
        return self.curve[-1]["step"]


class Histogram(BaseModel):
    edges: list[float]
    counts: list[int]


class NearPair(BaseModel):
    source: str
    target: str
    cosine: float
    kept: bool


class Filtering(BaseModel):
    name: str
    languages: list[str]
    counts: dict[str, int]
    thresholds: dict[str, float]
    histogram: Histogram | None
    near: dict[str, list[NearPair]]
    """The pairs on either side of each threshold."""


class Overlap(BaseModel):
    name: str
    held_out: str
    pairs: int | None = None
    overlapping: int
    removed: int

    def __str__(self) -> str:
        among = "" if self.pairs is None else f" of {self.pairs:,}"
        return (
            f"{self.name}: {self.overlapping:,}{among} training pairs overlap {self.held_out}; "
            f"{self.removed:,} were removed"
        )


class History(BaseModel):
    training: list[Training] = []
    filters: list[Filtering] = []
    overlaps: list[Overlap] = []
