"""Language codes in any spelling (ISO 639, BCP 47, FLORES, POSIX), resolved to one through CLDR.

The canonical spelling is lower case with underscores, and omits what the language implies:
`jpn_Jpan` and `ja-JP` are `ja`, `zh-TW` and `zho_Hant` are `zh_hant`, and `pt-BR` is `pt_br`.
"""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import Any, NamedTuple

PRIVATE = "x"
"""BCP 47's mark for a name of one's own: `x_elvish` is a language, `ja_x_easy` a form of one."""

# Spellings that CLDR lacks (OPUS's and FLORES's), and languages that it would merge with another.
_SPELLINGS = {"jp": "ja", "jap": "ja", "pob": "pt_br", "zhs": "zh", "zht": "zh_hant", "pbt": "ps"}
_SPELLINGS |= {"kau": "kau", "knc": "kau", "twi": "twi", "fat": "fat", "ajp": "ajp"}
# Windows writes zh-CHS and zh-CHT, and gettext sr@latin.
_SCRIPT_SPELLINGS = {"chs": "hans", "cht": "hant", "latin": "latn"}
# Valid codes that are nearly always typed for something else: what is meant, and the code's owner.
_MISLEADING = {
    "kr": ("ko", "kau"),
    "tw": ("zh_hant", "twi"),
    "chn": ("zh", "x_chinook_jargon"),
    "src": ("x_src", "sc"),
    "tgt": ("x_tgt", "x_central_tagbanwa"),
    "trg": ("x_trg", "x_lishan_didan"),
}
# These have several national standards, so that naming the largest one also says something.
_PLURICENTRIC = {"ar", "de", "en", "es", "fr", "nl", "pt", "sw"}
_UNASSIGNED = re.compile("q[a-t][a-z]|und|mis|mul|zxx")
_SHORTEST_VARIANT = 5
_DIRECTION_SETTINGS = {"langs", "directions", "layout", "prompts", "also", "also_dev"}
_IN_INPUT_NAME = re.compile(r'(^also |^also_dev |"langs":")([\w-]+)')


class Tag(NamedTuple):
    """The parts of a code, in lower case. Those that it leaves open are empty."""

    language: str
    script: str = ""
    region: str = ""
    variant: str = ""

    @property
    def usual_script(self) -> str:
        """The script that it names, or else the language's usual one. Empty if that is unknown."""
        return self.script or _likely(self.language)[0]

    def __str__(self) -> str:
        """The canonical spelling."""
        script = "" if self.script == _likely(self.language)[0] else self.script
        implied = self.region == _likely(self.language, script.title())[1]
        region = "" if implied and self.language not in _PLURICENTRIC else self.region
        return "_".join(filter(None, [self.language, script, region, self.variant]))


@lru_cache(maxsize=4096)
def parse_tag(code: str) -> Tag:
    """Raises ValueError, with a suggestion, unless `code` clearly names a language."""
    tag = guess_tag(code)
    first, *rest = _subtags(code) or [""]
    if first in _MISLEADING:
        meant, owner = _MISLEADING[first]
        other = "a language that has no code" if meant[0] == PRIVATE else language_name(meant)
        raise ValueError(
            f"{first!r} is the code of {language_name(owner)}. Write {owner} for that language, "
            f"or {meant} for {other}"
        )
    if first != PRIVATE and not _is_language(first):
        is_country = len(first) == 2 and not tag.language.startswith(f"{PRIVATE}_")
        like = str(tag) if is_country else code_named_like(first)
        hint = f"Did you mean {like} ({language_name(like)})?" if like else "Use one such as ja."
        raise ValueError(
            f"{code!r} is not a language code. {hint} For a language that has none, write x_ and "
            f"its name, as in x_{first or 'elvish'}"
        )
    if tag.variant.startswith(f"{PRIVATE}_") and PRIVATE not in rest:
        raise ValueError(
            f"{code!r} does not end in a script or a region, as zh_Hant and pt_BR do. For a "
            f"variant of your own, write {tag}"
        )
    if first == PRIVATE and not rest:
        raise ValueError("x must be followed by a name, as in x_elvish")
    return tag


@lru_cache(maxsize=4096)
def guess_tag(code: str) -> Tag:
    """What a code that is already in a file means. `cn` is Chinese, and `elvish` is `x_elvish`."""
    first, *rest = subtags = _subtags(code) or [""]
    if first == PRIVATE:
        return Tag("_".join(subtags))
    meant = _MISLEADING[first][0] if first in _MISLEADING else _language_of(first)
    if not meant or meant.startswith(f"{PRIVATE}_"):
        return Tag("_".join([PRIVATE, *subtags]))
    language, *implied = meant.lower().split("_")  # `sh` stands for `sr_Latn`
    if subtags == ["ar", "ar"]:  # mBART's code, which does not mean Argentina
        rest = []
    script, region, rest = _script_and_region(rest)
    usual_script, usual_region, _ = _script_and_region(implied)
    script, region = script or usual_script, region or usual_region
    if language == "ko" and script == "hang":
        script = "kore"
    if region and not script:  # Chinese in Taiwan is written in Traditional characters
        script = _likely(language, region.upper())[0]
    if rest and rest[0] != PRIVATE and min(map(len, rest)) < _SHORTEST_VARIANT:
        rest = [PRIVATE, *rest]
    return Tag(language, script, region, "_".join(rest))


def split_direction(text: str) -> tuple[str, str]:
    """The two canonical codes in `en-ja`, `eng_Latn-jpn_Jpan` or `en-pt-BR`."""
    parts = text.strip().split("-")
    if len(parts) == 2 and all(parts):
        readings = [(str(parse_tag(parts[0])), str(parse_tag(parts[1])))]
    else:
        cuts = (map(_hyphenated, (parts[:cut], parts[cut:])) for cut in range(1, len(parts)))
        readings = [(source, target) for source, target in cuts if source and target]
    if len(readings) != 1:
        raise ValueError(
            f"{text!r} is not two language codes with a hyphen between, such as en-ja. Join a "
            "script or a region to its language with an underscore, as in en-pt_BR"
        )
    if readings[0][0] == readings[0][1]:
        raise ValueError(f"{text!r} is not two different language codes, such as en-ja")
    return readings[0]


def stored_direction(text: str) -> str:
    """A direction that llmmt once stored unchecked, in canonical spelling. Other text is kept."""
    if not re.fullmatch(r"[a-z]{1,3}(_\w+)?-[a-z]{1,3}(_\w+)?", text):
        return text
    source, target = map(_stored_code, text.split("-"))
    return text if source == target else f"{source}-{target}"


def _stored_code(code: str) -> str:
    tag = guess_tag(code)
    return str(tag) if "_" in tag.language or _is_language(tag.language) else f"{PRIVATE}_{code}"


def respell_settings(value: Any, is_direction: bool = False) -> Any:
    """Stored settings, with every direction in them spelled as a job would now spell it."""
    if isinstance(value, list):
        return [respell_settings(item, is_direction) for item in value]
    if isinstance(value, dict):
        return {
            respell_settings(key, is_direction): respell_settings(item, key in _DIRECTION_SETTINGS)
            for key, item in value.items()
        }
    return stored_direction(value) if is_direction and isinstance(value, str) else value


def respell_inputs(inputs: Mapping[str, str]) -> dict[str, str]:
    """Stored fingerprints, whose names may hold a direction: `also en-de`, `{"langs":"en-de"}`."""
    return {
        _IN_INPUT_NAME.sub(lambda found: found[1] + stored_direction(found[2]), name): digest
        for name, digest in inputs.items()
    }


def language_name(code: str) -> str:
    """The English name: `ja` is Japanese, and `pt_br` is Portuguese (Brazil)."""
    language, script, region, variant = guess_tag(code)
    if language.startswith(f"{PRIVATE}_"):
        return _spelled_out(language)
    english, named = _english(), str(guess_tag(code)).split("_")
    details = [
        english.scripts[script.title()] if script in named[1:] else "",
        english.territories[region.upper()] if region in named[1:] else "",
        _spelled_out(variant),
    ]
    name = _own_name(language) or language
    return f"{name} ({', '.join(filter(None, details))})" if any(details) else name


def _subtags(code: str) -> list[str]:
    return re.findall(r"[^\W_]+", code.lower())


def _hyphenated(parts: list[str]) -> str | None:
    """The code that `parts` spell. A region in lower case could as well be a language."""
    if not all(parts) or any(x.islower() and is_code(x) for x in parts[1:] if len(x) == 2):
        return None
    return str(parse_tag("-".join(parts))) if is_code("-".join(parts)) else None


def is_code(text: str) -> bool:
    try:
        parse_tag(text)
    except ValueError:
        return False
    return True


def _script_and_region(subtags: list[str]) -> tuple[str, str, list[str]]:
    script, region, rest = "", "", list(subtags)
    if rest and rest[-1] in _SCRIPT_SPELLINGS and PRIVATE not in rest:
        script = _SCRIPT_SPELLINGS[rest.pop()]
    elif rest and rest[0].title() in _english().scripts:
        script = rest.pop(0)
    if rest and rest[0] == "xx":  # mBART's "anywhere"
        rest.pop(0)
    elif rest and (code := rest[0].upper().replace("UK", "GB")) in _english().territories:
        region, rest = code.lower(), rest[1:]
    return script, region, rest


def _is_language(subtag: str) -> bool:
    if subtag in _SPELLINGS or _UNASSIGNED.fullmatch(subtag):
        return True
    if subtag in _cldr("likely_subtags") or subtag in _cldr("language_aliases"):
        return True
    return len(subtag) == 3 and bool(_own_name(subtag))


def _language_of(subtag: str) -> str | None:
    """The language of this code or, if it is a country's, the country's main language."""
    # Three letters are taken on trust, as ISO's full list is slow to load.
    if re.fullmatch("[a-z]{3}", subtag) or _is_language(subtag):
        return _SPELLINGS.get(subtag) or _cldr("language_aliases").get(subtag, subtag)
    spoken = _cldr("territory_languages").get(subtag.upper(), {})
    official = [language for language, facts in spoken.items() if facts["official_status"]]
    return max(official, key=lambda x: spoken[x]["population_percent"], default=None)


def _likely(language: str, subtag: str = "") -> tuple[str, str]:
    """CLDR's most likely script and region for a language, given one more subtag."""
    likely = {} if _UNASSIGNED.fullmatch(language) else _cldr("likely_subtags")
    language = {"kau": "kr", "twi": "ak", "fat": "ak", "ajp": "apc"}.get(language, language)
    found = likely.get(f"{language}_{subtag}") or likely.get(language) or "__"
    _, script, region = found.lower().split("_")
    return script, region


def _own_name(language: str) -> str | None:
    """CLDR names the common languages, and ISO 639-3 the rest."""
    if name := _english().languages.get(language):
        return name
    from iso639 import Lang
    from iso639.exceptions import DeprecatedLanguageValue, InvalidLanguageValue

    try:
        return Lang(language).name
    except DeprecatedLanguageValue as retired:
        return retired.name
    except InvalidLanguageValue:
        return None


def code_named_like(word: str) -> str | None:
    """The code of the language whose English name is close to `word`."""
    codes = {name.lower(): code for code, name in _english().languages.items()}
    found = get_close_matches(word, codes, n=1, cutoff=0.8)
    return str(guess_tag(codes[found[0]])) if found else None


def _spelled_out(private: str) -> str:
    return private.removeprefix(f"{PRIVATE}_").replace("_", " ").title()


def _cldr(table: Any) -> Mapping[str, Any]:
    from babel.core import get_global

    return get_global(table)


@cache
def _english() -> Any:
    from babel import Locale

    return Locale("en")
