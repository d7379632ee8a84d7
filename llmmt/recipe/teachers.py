"""What a system offers to those that come after it: models to start from, or to translate with."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from llmmt.corpus.languages import Langs
from llmmt.recipe.schema import Item, System
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.data.synthesize.settings import SynthesizeSettings
from llmmt.stages.evaluate.stage import EvaluateSettings

Models = dict[Langs | None, str]
"""What translates each direction. None stands for all."""

_PROMPTING = {"prompt", "system_prompt", "chat_template", "line_break"}
_SEARCHES = {"beam", "temperature", "mbr", "rerank"}


def model_for(models: Models, langs: Langs) -> str | None:
    return models.get(langs.closest(filter(None, models)))


def from_root(model: str, root: Path) -> str:
    """A model's folder under the recipe's root or, if there is none, its name as it is."""
    return str(root / model) if (root / model).exists() else model


class SystemRun(NamedTuple):
    trained: Models
    finished: Models
    """After the system's `finish` stages."""
    seed: int | None
    """None unless a seed reached these models."""


@dataclass
class WiredSystem:
    """A system whose steps are in the graph."""

    name: str
    system: System
    evaluate: EvaluateSettings
    root: Path
    runs: list[SystemRun] = field(default_factory=list)

    @property
    def serving(self) -> dict[str, Any]:
        """The settings that send a translation job to its server, if it has one."""
        folder = self.system.model_folder and from_root(self.system.model_folder, self.root)
        return {"server": url, "model_folder": folder} if (url := self.system.url) else {}

    def run_for(self, seed: int | None) -> SystemRun:
        """Its run with this seed, or else its first."""
        return next((run for run in self.runs if run.seed == seed), self.runs[0])

    def as_teacher(self, langs: Langs, seed: int | None, student: str) -> dict[str, Any]:
        """The fields of a job in which this system translates `langs`."""
        model = model_for(self.run_for(seed).finished, langs)
        if not model or not self.system.is_for(langs):
            raise LlmmtError(
                f"system {student}: its teacher {self.name} would have to translate {langs}. Add "
                "that to the teacher's `directions`, or check the item's `langs` and `back`."
            )
        return {"model": model, **self.serving}

    def synthesis(self, asked: SynthesizeSettings, item: Item) -> dict[str, Any]:
        """A student's `synthesize` settings, on top of this system's own way of translating.

        Of `evaluate` only the prompt counts, so that another beam for the tests costs no data.
        """
        wanted = asked.model_dump(exclude_unset=True, exclude=None if item.back else {"tag"})
        if not self.system.translate:
            return self.evaluate.model_dump(include=_PROMPTING, exclude_unset=True) | wanted
        replaced = _SEARCHES if _SEARCHES & wanted.keys() else None
        return self.system.translate.model_dump(exclude=replaced, exclude_unset=True) | wanted
