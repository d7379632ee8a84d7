"""Language pairs, and what llmmt knows of each language."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, PlainSerializer

from llmmt.runtime.settings import split_commas


class Langs(NamedTuple):
    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> "Langs":
        match = re.fullmatch(r"([a-z]{2,3}(?:_\w+)?)-([a-z]{2,3}(?:_\w+)?)", text.strip().lower())
        if not match or match[1] == match[2]:
            raise ValueError(f"{text!r} is not two different language codes, such as en-ja")
        return cls(match[1], match[2])

    @property
    def reversed(self) -> "Langs":
        return Langs(self.target, self.source)

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


def _parse(value: Any) -> Any:
    return Langs.parse(value) if isinstance(value, str) else value


LangsField = Annotated[Langs, BeforeValidator(_parse), PlainSerializer(str)]
"""`Langs` as a setting, written `en-ja`."""
Directions = Annotated[tuple[LangsField, ...], BeforeValidator(split_commas)]


def language_name(code: str) -> str:
    """The English name: `ja` is Japanese, and `pt_br` is Portuguese (Brazil)."""
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(code).english_name or code
    except (UnknownLocaleError, ValueError):
        return Locale("en").languages.get(code, code)


def language_names(code: str, spoken_in: Iterable[str]) -> set[str]:
    """What a column may be titled: `ja`, `jpn`, `Japanese`, or its name in one of `spoken_in`."""
    from babel import Locale, localedata
    from babel.core import get_global

    bare = bare_code(code)
    aliases = [alias for alias, meant in get_global("language_aliases").items() if meant == bare]
    locales = [Locale(x) for x in {"en", *map(bare_code, spoken_in)} if localedata.exists(x)]
    names = [locale.languages.get(bare, bare) for locale in locales]
    return {code, bare, *aliases, *names, *(["jp"] if bare == "ja" else [])}


_LATIN = "A-Za-z"
_SCRIPTS = {
    "ja": "\u3040-\u30ff\u4e00-\u9fff\uff66-\uff9f",
    "zh": "\u4e00-\u9fff",
    "ko": "\uac00-\ud7af",
    "th": "\u0e00-\u0e7f",
    "el": "\u0370-\u03ff",
    "he": "\u0590-\u05ff",
    **dict.fromkeys(["ru", "uk", "bg", "be"], "\u0400-\u04ff"),
    **dict.fromkeys(["ar", "fa", "ur"], "\u0600-\u06ff"),
    **dict.fromkeys(["hi", "mr", "ne"], "\u0900-\u097f"),
}


def bare_code(code: str) -> str:
    """`pt`, for `pt_br`."""
    return code.partition("_")[0]


def own_script(code: str) -> re.Pattern[str] | None:
    """What matches a letter of the language, if it is known not to use the Latin alphabet."""
    letters = _SCRIPTS.get(bare_code(code))
    return re.compile(f"[{letters}]") if letters else None


def looks_swapped(langs: Langs, source_text: str, target_text: str) -> bool:
    """Whether each side is mostly in the other's script. Never so if they share a script."""
    scripts = [_SCRIPTS.get(bare_code(code), _LATIN) for code in langs]

    def leaning(text: str) -> int:
        as_source, as_target = (len(re.findall(f"[{script}]", text)) for script in scripts)
        return as_source - as_target

    return leaning(source_text) < 0 < leaning(target_text)
