"""A corpus as recipes and suites name it."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import model_validator

from llmmt.corpus.catalogue import catalogue
from llmmt.corpus.download import address
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import CorpusOptions
from llmmt.corpus.sources import is_on_hub, named_set
from llmmt.corpus.store import is_stored


class Availability(NamedTuple):
    state: Literal["at hand", "download", "apply", "missing"]
    """`missing` is a path with nothing there."""
    places: tuple[str, ...] = ()
    """The addresses to download from or to apply at, or the missing paths."""

    def __str__(self) -> str:
        return f"{self.state}: {', '.join(self.places)}" if self.places else self.state


class CorpusSpec(CorpusOptions):
    """A path or a set's name, a list of two paths, or a mapping of `corpus` and its options."""

    @model_validator(mode="before")
    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return {"corpus": value} if isinstance(value, str | Path | list | tuple) else value

    def __str__(self) -> str:
        return " and ".join(map(str, self.corpus))

    def availability(self, langs: Langs) -> Availability:
        """What `open` would have to do. This downloads nothing."""
        if is_on_hub(self.corpus):
            return Availability("download", (str(self),))
        entry = named_set(self.corpus)
        if entry is None:
            missing = tuple(str(path) for path in self.corpus if not path.exists())
            return Availability("missing" if missing else "at hand", missing)
        if is_stored(entry, langs):
            return Availability("at hand")
        if entry.apply_at:
            return Availability("apply", (entry.apply_at,))
        return Availability("download", tuple(map(address, entry.downloads)))

    def beside(self, folder: Path) -> Self:
        """With relative paths taken from `folder`, such as that of the YAML file naming them."""
        paths = [folder / path.expanduser() for path in self.corpus]
        is_name = is_on_hub(self.corpus) or (len(paths) == 1 and str(self) in catalogue())
        return (
            self
            if is_name and not paths[0].is_file()
            else self.model_copy(update={"corpus": paths})
        )
