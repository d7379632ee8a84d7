"""`llmmt init`: a commented recipe for the user's own corpus, languages and model."""

import json
import shlex
from pathlib import Path
from typing import Any

from llmmt.corpus.spec import CorpusFiles, CorpusInput, CorpusOptions
from llmmt.models.folders import ModelFolder, ModelName
from llmmt.recipe.reading import shipped_recipes
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import stage


class InitJob(CorpusInput):
    model: ModelName
    """The base model's folder or hub name."""
    test: CorpusFiles
    """A test set, in the same forms as the corpus."""
    out: Path = Path("recipe.yaml")
    """The file to write."""


@stage(InitJob)
def init(job: InitJob) -> str:
    """Write a commented starter recipe."""
    if job.out.exists():
        raise LlmmtError(f"{job.out} exists. Choose another --out.")
    job.open_corpus().check_direction()
    CorpusOptions(corpus=job.test).open(job.langs).check_direction()
    length = min(2048, ModelFolder(job.model).max_length or 2048)
    corpus = job.model_dump(include=set(CorpusOptions.model_fields), exclude_defaults=True)
    values = {
        "langs: en-ja": str(job.langs),
        "model: sbintuitions/sarashina2.2-0.5b": _absolute(Path(job.model)),
        "train: train.tsv": corpus | {"corpus": list(map(_absolute, job.corpus))},
        "test: test.tsv": _one_or_both(list(map(_absolute, job.test))),
        "length: 2048": length,
    }
    text = shipped_recipes()["own"].read_text(encoding="utf-8")
    text = text[text.index("langs:") :]  # its opening says how to use it from the command line
    for line, value in values.items():
        # JSON is YAML, and quotes whatever a path may hold.
        text = text.replace(
            line, f"{line.partition(':')[0]}: {json.dumps(value, ensure_ascii=False)}"
        )
    job.out.parent.mkdir(parents=True, exist_ok=True)
    job.out.write_text(text, encoding="utf-8")
    return f"Wrote {job.out}. Read it, then: llmmt run {shlex.quote(str(job.out))} --out runs/first"


def _absolute(path: Path) -> str:
    """Names of hub models and public sets stay as they are."""
    return str(path.resolve() if path.exists() else path)


def _one_or_both(files: list[str]) -> Any:
    return files[0] if len(files) == 1 else files
