"""`llmmt init`: a commented recipe for the user's own corpus, languages and model."""

import json
import math
import re
import shlex
from pathlib import Path
from typing import Any

from llmmt.corpus.spec import CorpusFiles, CorpusInput, CorpusOptions, changed_options
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.recipe.reading import shipped_recipes
from llmmt.recipe.volume import Volume
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import stage

# Updates are made smaller until there are about this many, down to 8 rows of 256 tokens.
_WANTED_UPDATES, _FEWEST_UPDATES = 1000, 100
_SMALLEST_UPDATE, _LARGEST_UPDATE = 2**11, 2**19
_FEWEST_ROWS, _LONGEST_ROW = 8, 2048


class InitJob(CorpusInput):
    model: ModelName
    """The base model's folder or hub name."""
    test: CorpusFiles
    """A test set, in the same forms as the corpus."""
    out: Path = Path("recipe.yaml")
    """The file to write."""


@stage(InitJob)
def init(job: InitJob) -> str:
    """Write a commented recipe that tests training against the model that it starts from."""
    if job.out.exists():
        raise LlmmtError(f"{job.out} exists. Choose another --out.")
    corpus, test = job.open_corpus(), job.open_other(job.test, job.langs)
    corpus.check_direction()
    test.check_direction()
    model = ModelFolder(job.model)
    tokens = Volume.of(corpus).tokens(model.tokenizer)
    an_update = 2 ** int(math.log2(max(1, tokens / _WANTED_UPDATES)))
    an_update = min(max(an_update, _SMALLEST_UPDATE), _LARGEST_UPDATE)
    length = min(an_update // _FEWEST_ROWS, _LONGEST_ROW, model.max_length or _LONGEST_ROW)

    options = job.model_dump(include=set(CorpusOptions.model_fields), exclude_defaults=True)
    values: dict[str, Any] = {
        "langs: en-ja": str(job.langs),
        "model: sbintuitions/sarashina2.2-0.5b": _absolute(Path(job.model)),
        "train: train.tsv": options | {"corpus": list(map(_absolute, job.corpus))},
        "test: test.tsv": changed_options(test) | {"corpus": list(map(_absolute, job.test))},
        "length: 2048": length,
        "batch_size: 32": an_update // length,
    }
    text = shipped_recipes()["own"].read_text(encoding="utf-8")
    text = text[text.index("langs:") :]  # its opening says how to use it from the command line
    for line, value in values.items():
        # JSON is YAML, and quotes whatever a path may hold.
        text = text.replace(
            line, f"{line.partition(':')[0]}: {json.dumps(value, ensure_ascii=False)}"
        )
    updates = round(tokens / an_update)
    note = f"The corpus has about {tokens:,.0f} tokens: {updates:,} updates of pretraining"
    if updates < _FEWEST_UPDATES:
        note += ", too few to learn from, so it is left out"
        text = re.sub(r"(?m)^  mix:", f"  # {note}.\n  # mix:", text)
    job.out.parent.mkdir(parents=True, exist_ok=True)
    job.out.write_text(text, encoding="utf-8")
    command = f"llmmt run {shlex.quote(str(job.out))} --out runs/first"
    return f"{note}.\nWrote {job.out}. Read it, then: {command}"


def _absolute(path: Path) -> str:
    """Names of hub models and public sets stay as they are."""
    return str(path.resolve() if path.exists() else path)
