"""Language identification: whether text is clearly in another language than it should be."""

import re
from collections.abc import Sequence

import pycld2

from llmmt.corpus.languages import Langs, bare_code
from llmmt.corpus.scripts import is_simplified_chinese, letters, own_script
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.language_codes import guess_tag

SAMPLE_LINES = 500
_SAMPLE_CHARS = 500
_KANA = re.compile("[\u3041-\u30fa]")
_WORD = re.compile(r"[^\W\d_]{2,}")
_CLD2_SPELLINGS = {"he": "iw", "jv": "jw", "nb": "no", "fil": "tl", "twi": "ak"}
_CLD2_CODES = {code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES}
# CLD2 takes romanised names for rare languages, so only the web's common ones count as found.
_COMMON = "ar bg cs de el en es fa fi fr hi hu it iw ja ko nl pl pt ro ru sv th tr uk vi zh"
_CHINESE = {"zh", "zh-Hant"}
_NAME_WORDS = 3
_LEAST_SHARE = 10
_LEAST_CHINESE_CHARS = 15


def _cld2_code(code: str) -> str:
    """CLD2's name for the language. It knows no regions, and one script: `zh-Hant`."""
    language = bare_code(code)
    if language == "zh" and guess_tag(code).script == "hant":
        return "zh-Hant"
    return _CLD2_SPELLINGS.get(language, language)


def _detect(text: str, hint: str | None = None) -> list[str]:
    """The languages that make up `text`, the main one first. Empty when in doubt."""
    if not text.isprintable():  # CLD2 refuses control characters
        text = "".join(char if char.isprintable() else " " for char in text)
    reliable, _, found = pycld2.detect(text, isPlainText=True, hintLanguage=hint)
    return [code for _, code, share, _ in (found if reliable else ()) if share >= _LEAST_SHARE]


class LanguageCheck:
    """Tests sentences for the language `code`. Names, numbers and short phrases pass."""

    def __init__(self, code: str, *others: str) -> None:
        self._code = _cld2_code(code)
        self._script = own_script(code)
        self._own = _CHINESE if self._code in _CHINESE else {self._code}
        self._rivals = {*_COMMON.split(), "zh-Hant", *map(_cld2_code, others)}
        # CLD2 knows each language in its usual script only, so romanised Hindi would be English.
        tag = guess_tag(code)
        is_usual = tag.usual_script in (guess_tag(tag.language).usual_script, "hant")
        self._is_detectable = is_usual and self._code in _CLD2_CODES

    def is_foreign(self, text: str) -> bool:
        if self._code == "ja" and _KANA.search(text):
            return False  # no other language has kana, and this spares half of the detections
        if self._script and not self._script.search(text):
            if len(_WORD.findall(text)) > _NAME_WORDS:
                return True
        elif self._code == "ja" and len(text) < _LEAST_CHINESE_CHARS:
            return False  # a name or a heading in kanji
        if not self._is_detectable:
            return False
        if self._code == "zh-Hant" and is_simplified_chinese(text):
            return True
        found = _detect(text, hint=self._code)
        if not found or self._own.intersection(found):
            return False
        if found[0] == "ja" and "zh" in self._own:  # CLD2 takes Traditional characters for kanji
            return bool(_KANA.search(text))
        return found[0] in self._rivals


class UnknownDirection(LlmmtError):
    """A model does not translate the direction that was asked for."""


def is_swapped(langs: Langs, sources: Sequence[str], targets: Sequence[str]) -> bool:
    """Whether the first lines of each side are in the other side's language."""
    texts = [
        " ".join(x[:_SAMPLE_CHARS] for x in side[:SAMPLE_LINES]) for side in (sources, targets)
    ]
    expected = list(map(_cld2_code, langs))
    found = [code for text in texts for code in _detect(text)[:1]]
    if not set(expected) <= _CHINESE:  # then either script of Chinese counts as Chinese
        expected, found = ([x.removesuffix("-Hant") for x in xs] for xs in (expected, found))
    # CLD2 tells apart languages that share a script, but not two variants of one language.
    if expected[0] != expected[1] and found in (expected, expected[::-1]):
        return found != expected
    return _swapped_by_script(langs, *texts)


def _swapped_by_script(langs: Langs, source_text: str, target_text: str) -> bool:
    """Whether each side is mostly in the other's script. Never so if they share a script."""
    source_letters, target_letters = map(letters, langs)
    if not source_letters or not target_letters:
        return False

    def leaning(text: str) -> int:
        return len(source_letters.findall(text)) - len(target_letters.findall(text))

    return leaning(source_text) < 0 < leaning(target_text)
