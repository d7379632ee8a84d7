"""Whether text is plainly in another language than it should be."""

import re
from collections.abc import Sequence

import pycld2

from llmmt.corpus.languages import Langs, bare_code, looks_swapped, own_script
from llmmt.runtime.errors import LlmmtError

_KANA = re.compile("[\u3041-\u30fa]")
_WORD = re.compile(r"[^\W\d_]{2,}")
_CLD2_SPELLINGS = {"he": "iw", "jv": "jw", "nb": "no", "fil": "tl"}
_CLD2_CODES = {code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES}
# CLD2 takes romanised names for rare languages, so only the web's common ones count as found.
_COMMON = "ar bg cs de el en es fa fi fr hi hu it iw ja ko nl pl pt ro ru sv th tr uk vi zh"
_NAME_WORDS = 3
_LEAST_SHARE = 10
_LEAST_CHINESE_CHARS = 15


def _cld2_code(code: str) -> str:
    return _CLD2_SPELLINGS.get(bare_code(code), bare_code(code))


def _detect(text: str, hint: str | None = None) -> list[str]:
    """The languages that make up `text`, the main one first. Empty when in doubt."""
    if not text.isprintable():  # CLD2 refuses control characters
        text = "".join(char if char.isprintable() else " " for char in text)
    reliable, _, found = pycld2.detect(text, isPlainText=True, hintLanguage=hint)
    shares = found if reliable else ()
    return [code.partition("-")[0] for _, code, share, _ in shares if share >= _LEAST_SHARE]


def detected_as_swapped(langs: Langs, source_text: str, target_text: str) -> bool:
    """Whether each side is in the other's language. It tells apart those that share a script."""
    found = _detect(target_text)[:1] + _detect(source_text)[:1]
    return found == list(map(_cld2_code, langs))


class LanguageCheck:
    """Gives a sentence the benefit of the doubt: names, numbers and short phrases pass."""

    def __init__(self, code: str, *others: str) -> None:
        self._code = _cld2_code(code)
        self._script = own_script(code)
        self._rivals = {*_COMMON.split(), *map(_cld2_code, others)}

    def is_foreign(self, text: str) -> bool:
        if self._code == "ja" and _KANA.search(text):
            return False  # no other language has kana, and this spares half of the detections
        if self._script and not self._script.search(text):
            if len(_WORD.findall(text)) > _NAME_WORDS:
                return True
        elif self._code == "ja" and len(text) < _LEAST_CHINESE_CHARS:
            return False  # a name or a heading in kanji
        if self._code not in _CLD2_CODES:
            return False
        found = _detect(text, hint=self._code)
        return bool(found) and self._code not in found and found[0] in self._rivals


SAMPLE_LINES = 500
_SAMPLE_CHARS = 500


class UnknownDirection(LlmmtError):
    """A model is sound, but does not translate the direction that was asked for."""


def is_swapped(langs: Langs, sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether the first lines of each side are in the other side's language."""
    texts = [
        " ".join(x[:_SAMPLE_CHARS] for x in side[:SAMPLE_LINES]) for side in (sources, targets)
    ]
    return looks_swapped(langs, *texts) or detected_as_swapped(langs, *texts)
