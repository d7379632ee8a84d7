"""Translation prompts. A trained model carries its own, so decoding cannot use others."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ValidationError

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs, language_name
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.settings import Escaped
from llmmt.tokens.tokenizer import Tokenizer

PROMPTS_FILE = "prompts.json"
SOURCE = "{source}"
_IN_JAPANESE = {"ja-en": "これを日本語から英語に翻訳してください:\n日本語: {source}\n英語:"}


def _holds_source(template: str) -> str:
    if template.count(SOURCE) != 1:
        raise ValueError(f"a prompt must hold {SOURCE} exactly once")
    return template


Template = Annotated[Escaped, AfterValidator(_holds_source)]


def default_template(langs: Langs) -> str:
    """Kondo et al.'s prompts; other directions follow their English one."""
    source, target = map(language_name, langs)
    english = f"Translate this from {source} to {target}:\n{source}: {SOURCE}\n{target}:"
    return _IN_JAPANESE.get(str(langs), english)


class Prompts(BaseModel):
    templates: dict[str, Template]
    """By direction, as in `en-ja`."""
    start_token: bool = True

    @classmethod
    def for_directions(
        cls, directions: Iterable[Langs], custom: Mapping[str, str], start_token: bool = True
    ) -> Self:
        templates = {str(d): custom.get(str(d)) or default_template(d) for d in directions}
        return cls(templates=templates, start_token=start_token)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """The prompts that the model in `folder` was fine-tuned with, if it was."""
        path = folder / PROMPTS_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else None
        except ValidationError:
            raise LlmmtError(f"{path} is damaged. Restore it from a copy of the model.") from None

    def save(self, folder: Path) -> None:
        (folder / PROMPTS_FILE).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")

    def template(self, langs: Langs) -> str:
        if str(langs) not in self.templates:
            raise UnknownDirection(
                f"This model was fine-tuned for {' and '.join(self.templates)}, not for {langs}. "
                "Change --langs, or fine-tune it for that direction."
            )
        return self.templates[str(langs)]

    def encode(self, tokenizer: Tokenizer, langs: Langs, sources: Sequence[str]) -> list[list[int]]:
        """Each source's prompt as ids. Training and decoding both get them here."""
        before, after = self.template(langs).split(SOURCE)
        start = tokenizer.opening(self.start_token)
        return [start + ids for ids in tokenizer.encode([before + s + after for s in sources])]
