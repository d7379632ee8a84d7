"""The prompts that a fine-tuning run trains with."""

from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.models.folders import ModelFolder
from llmmt.runtime.files import read_json, replace_file
from llmmt.runtime.manifest import MANIFEST
from llmmt.stages.llm.sft.settings import SftJob
from llmmt.tokens.prompts import PROMPTS_FILE, Prompts


def begun_prompts(work: Path) -> Prompts | None:
    """The prompts of the unfinished run in `work`. Ask before resuming rewrites its manifest."""
    if recorded := Prompts.load(work):
        return recorded
    record = read_json(work / MANIFEST)  # not `Manifest.read`, which respells language codes
    return _prompts_of_0_1(record["settings"]) if record.get("stage") == "sft" else None


def prompts_of_run(job: SftJob, model: ModelFolder, work: Path, begun: Prompts | None) -> Prompts:
    """The `begun` prompts if the run resumes, or else new ones. They are recorded in `work`."""
    resumes = (work / "checkpoints").exists()
    prompts = begun if begun and resumes else job.new_prompts(model)
    replace_file(work / PROMPTS_FILE, prompts.model_dump_json().encode())
    return prompts


def _prompts_of_0_1(settings: dict[str, Any]) -> Prompts:
    """llmmt 0.1 recorded only its settings. It gave every model plain text and a start token."""
    # Not parsed, since a code's spelling decided the language's name in the prompt.
    langs, *named = (
        Langs(*text.split("-"))
        for text in [settings["langs"], *settings["directions"], *settings["also"]]
    )
    directions = named if settings["directions"] else [langs, langs.reversed, *named]
    custom, start_token = settings["prompts"], settings["start_token"]
    return Prompts.for_directions(directions, custom, start_token, _name_in_0_1)


def _name_in_0_1(code: str) -> str:
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(code).english_name or code
    except (UnknownLocaleError, ValueError):
        return Locale("en").languages.get(code, code)
