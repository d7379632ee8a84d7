"""Turn an open LLM into a translator, and show whether it got better."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `import llmmt` and `llmmt --help` stay instant.
_HOMES = {
    "LlmmtError": "runtime.errors",
    "filter": "stages.filter",
    "gather": "stages.gather",
    "scratch": "stages.scratch",
    "pack": "stages.pack",
    "pack_text": "stages.pack",
    "exclude": "stages.exclude",
    "side": "stages.side",
    "init": "recipe.starter",
    "plan": "stages.plan",
    "pretrain": "stages.pretrain",
    "sft": "stages.sft",
    "translate": "stages.translate",
    "Translator": "stages.translate",
    "score": "stages.score",
    "evaluate": "stages.evaluate",
    "nmt_vocabulary": "stages.nmt_vocabulary",
    "nmt_pretrain": "stages.nmt_pretrain",
    "nmt_train": "stages.nmt_train",
    "nmt_import": "stages.nmt_import",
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
