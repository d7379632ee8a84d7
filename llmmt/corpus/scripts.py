"""Writing systems: which letters a language uses."""

from functools import cache
from typing import TYPE_CHECKING

from llmmt.runtime.language_codes import guess_tag

if TYPE_CHECKING:
    from regex import Pattern

# ISO 15924 codes that stand for a mix or a style of Unicode's scripts.
_PARTS = {
    "jpan": "hani hira kana",
    "hrkt": "hira kana",
    "kore": "hang",
    "hans": "hani",
    "hant": "hani",
    "aran": "arab",
}
# Often written in a script other than the usual one, with no mention of it in the code.
_TWO_SCRIPTS = {"kk", "ks", "mn", "pa", "sa", "sd", "sr", "tt", "ug"}


@cache
def letters(code: str) -> "Pattern[str] | None":
    """What matches one letter of the language's script. None if Unicode has no such script."""
    import regex

    script = guess_tag(code).usual_script or "latn"
    classes = "".join(rf"\p{{scx={part}}}" for part in _PARTS.get(script, script).split())
    try:
        return regex.compile(rf"[[{classes}]&&\p{{L}}]", regex.V1)
    except regex.error:
        return None


def own_script(code: str) -> "Pattern[str] | None":
    """`letters`, for a language that is always written in one script other than Latin."""
    tag = guess_tag(code)
    # Rare languages, which have three-letter codes, are often transliterated.
    is_certain = tag.script or (len(tag.language) == 2 and tag.language not in _TWO_SCRIPTS)
    return letters(code) if is_certain and tag.usual_script != "latn" else None


def is_dense(code: str) -> bool:
    """Whether a character stands for a syllable or a word: Chinese, Japanese and Korean."""
    return guess_tag(code).usual_script in {"jpan", "hrkt", "kore", "hani", "hans", "hant"}


def is_simplified_chinese(text: str) -> bool:
    """Whether it has several characters that only Simplified Chinese uses, and no Traditional."""
    han = [char for char in text if "\u4e00" <= char <= "\u9fff"]
    in_sets = [(_fits(char, "gb2312"), _fits(char, "cp950")) for char in han]
    return in_sets.count((True, False)) >= 3 and (False, True) not in in_sets


def _fits(char: str, encoding: str) -> bool:
    return bool(char.encode(encoding, "ignore"))
