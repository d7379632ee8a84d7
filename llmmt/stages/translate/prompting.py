"""What translation jobs need to know of a model's prompts, without loading the model."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import GENERATION_CONFIG, ModelFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.stages.translate.translator import TranslatorSettings
from llmmt.tokens.prompts import LineBreak, Prompts, untrained_prompts

Job = TypeVar("Job", bound=TranslatorSettings)


def prompt_inputs(job: TranslatorSettings) -> dict[str, list[Path]]:
    """The files beyond `ModelFolder.files` that decide the prompt and where an output ends.

    There is no such input where llmmt 0.1 prompted in the same way, so its outputs stay fresh.
    """
    folder = ModelFolder(job.model)
    if folder.is_seq2seq:
        return {}
    tokenizer = folder.tokenizer
    if own := Prompts.load(folder.path):
        renders = own.chat and (job.prompt or job.system_prompt is not None)
        return {"the prompt format": tokenizer.chat_template_files} if renders else {}
    prompts = untrained_prompts(tokenizer, declared_end_tokens(folder), job.chat_template)
    same_start = prompts.start_token == (tokenizer.start_id is not None)
    if not prompts.chat and same_start and prompts.end_tokens == [tokenizer.end_id]:
        return {}
    configs = [each.path / GENERATION_CONFIG for each in (folder, folder.base) if each]
    return {"the prompt format": [*tokenizer.chat_template_files, *filter(Path.exists, configs)]}


def under_one_rule(jobs: Sequence[Job]) -> list[Job]:
    """The jobs of a comparison, all with the same rule for text after a line break.

    It is the rule that any of them asks for, or else the one that their models share, or else cut.
    """
    asked = {job.line_break for job in jobs if job.line_break}
    if len(asked) > 1:
        raise LlmmtError(
            "One system has line_break cut and another has join, so their scores could not be "
            "compared. Set it once, for all systems."
        )
    own = {model: _own_rule(ModelFolder(model)) for model in {job.model for job in jobs}}
    candidates = asked or set(own.values()) - {None}
    rule = "join" if candidates == {"join"} else "cut"
    return [
        job if own[job.model] in (None, rule) else job.model_copy(update={"line_break": rule})
        for job in jobs
    ]


def _own_rule(folder: ModelFolder) -> LineBreak | None:
    """None for an encoder-decoder, which writes no line breaks."""
    if folder.is_seq2seq:
        return None
    prompts = Prompts.load(folder.path)
    return prompts.line_break if prompts else "cut"
