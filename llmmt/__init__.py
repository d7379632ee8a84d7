"""Turn an open LLM into a translator, and show whether it got better."""

from pkgutil import resolve_name
from typing import Any

from llmmt.runtime.threads import limit_spinning
from llmmt.stages.table import STAGES

_CLASSES = {
    "LlmmtError": "llmmt.runtime.errors",
    "Translator": "llmmt.stages.translate.translator",
}

__all__ = [*STAGES, *_CLASSES]

limit_spinning()  # before torch is imported


def __getattr__(name: str) -> Any:
    """Import a stage on first use, so that `import llmmt` stays instant."""
    if name in STAGES:
        return STAGES[name].load()
    if name in _CLASSES:
        return resolve_name(f"{_CLASSES[name]}:{name}")
    raise AttributeError(f"module 'llmmt' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
