"""Which of a model's files decide its translations."""

from pathlib import Path
from typing import TYPE_CHECKING

from llmmt.models.end_tokens import declared_end_tokens
from llmmt.models.folders import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, ModelFolder
from llmmt.tokens.prompts import PROMPTS_FILE, Prompts, untrained_prompts

if TYPE_CHECKING:
    from llmmt.stages.translate.settings import TranslateSettings


def is_model_folder(path: Path) -> bool:
    return any((path / name).exists() for name in (CONFIG, ADAPTER_CONFIG))


def served_folder(model: str, model_folder: str | None) -> ModelFolder | None:
    """The folder of the model that a server calls `model`, if it is at hand.

    The hub is not asked for that name: the prompt would then depend on the network.
    """
    if model_folder:
        return ModelFolder(model_folder)
    return ModelFolder(model) if is_model_folder(Path(model).expanduser()) else None


def served_files(folder: ModelFolder) -> list[Path]:
    """Like `ModelFolder.files`, but with weights only where a local folder has them."""
    described = [folder.path / name for name in (CONFIG, ADAPTER_CONFIG, PROMPTS_FILE)]
    is_local = Path(folder.name).expanduser().is_dir()
    weights = sorted(folder.path.glob("*.safetensors")) if is_local else []
    return [*filter(Path.exists, described), *folder.tokenizer.files, *weights]


def prompt_inputs(folder: ModelFolder, job: "TranslateSettings") -> dict[str, list[Path]]:
    """The files beyond `ModelFolder.files` that decide the prompt and where an output ends.

    There is no such input where llmmt 0.1 prompted in the same way, so its outputs stay fresh.
    """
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
