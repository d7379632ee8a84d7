"""Whether a sentence is plainly in another language than it should be."""

import re

import pycld2

from llmmt.corpus.languages import bare_code, own_script

_KANA = re.compile("[\u3041-\u30fa]")
_WORD = re.compile(r"[^\W\d_]{2,}")
_CLD2_SPELLINGS = {"he": "iw", "jv": "jw", "nb": "no", "fil": "tl"}
_CLD2_CODES = {code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES}
_NAME_WORDS = 3
_LEAST_SHARE = 10


class LanguageCheck:
    """Gives a sentence the benefit of the doubt: names, numbers and short phrases pass."""

    def __init__(self, code: str) -> None:
        self._code = _CLD2_SPELLINGS.get(bare_code(code), bare_code(code))
        self._script = own_script(code)

    def is_foreign(self, text: str) -> bool:
        if self._code == "ja" and _KANA.search(text):
            return False  # no other language has kana, and this spares half of the detections
        if self._script and not self._script.search(text):
            return len(_WORD.findall(text)) > _NAME_WORDS or self._detected_as_foreign(text)
        return self._detected_as_foreign(text)

    def _detected_as_foreign(self, text: str) -> bool:
        if self._code not in _CLD2_CODES:
            return False
        if not text.isprintable():  # CLD2 refuses control characters
            text = "".join(char if char.isprintable() else " " for char in text)
        reliable, _, found = pycld2.detect(text, isPlainText=True, hintLanguage=self._code)
        if not reliable:
            return False
        for _, code, share, _ in found:
            if share >= _LEAST_SHARE and code.partition("-")[0] == self._code:
                return False
        return True
