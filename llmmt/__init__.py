"""Turn an open LLM into a translator, and show whether it got better."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `import llmmt` and `llmmt --help` stay instant.
_HOMES = {
    "LlmmtError": "runtime.errors",
    "filter": "stages.data.filter",
    "gather": "stages.data.gather",
    "scratch": "stages.llm.scratch",
    "pack": "stages.data.pack",
    "pack_text": "stages.data.pack",
    "exclude": "stages.data.exclude",
    "side": "stages.data.side",
    "init": "recipe.starter",
    "plan": "stages.llm.plan",
    "pretrain": "stages.llm.pretrain",
    "sft": "stages.llm.sft.stage",
    "translate": "stages.translate.stage",
    "Translator": "stages.translate.stage",
    "score": "stages.score",
    "evaluate": "stages.evaluate.stage",
    "nmt_vocabulary": "stages.nmt.vocabulary",
    "nmt_pretrain": "stages.nmt.pretrain",
    "nmt_train": "stages.nmt.train",
    "nmt_import": "stages.nmt.import_fairseq",
    "export": "stages.export",
    "run": "recipe.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'llmmt' has no attribute {name!r}")
    return getattr(import_module(f"llmmt.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
