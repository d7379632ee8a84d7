"""Language pairs, and matching a language to the codes and names that files and models use."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unicodedata import normalize

from pydantic import BeforeValidator, PlainSerializer

from llmmt.runtime.language_codes import Tag, guess_tag, split_direction, stored_direction
from llmmt.runtime.language_codes import language_name as language_name
from llmmt.runtime.settings import split_commas

_NORWEGIAN = {"no", "nb"}  # the first nearly always means the second, Bokmål


class Langs(NamedTuple):
    """A direction. `parse` gives canonical codes, so that all its spellings are equal."""

    source: str
    target: str

    @classmethod
    def parse(cls, text: str) -> "Langs":
        """From what a user wrote. Raises ValueError, with a suggestion, for an unknown code."""
        return cls(*split_direction(text))

    @classmethod
    def stored(cls, text: str) -> "Langs":
        """From a file that llmmt wrote, which may hold a code that `parse` now refuses."""
        return cls(*stored_direction(text).split("-"))

    @property
    def reversed(self) -> "Langs":
        return Langs(self.target, self.source)

    def closest(self, directions: Iterable["Langs"]) -> "Langs | None":
        """The one of a model's or a set's `directions` that serves this one.

        `en-pt` and `en-pt_br` serve each other. Two regions or two scripts never do.
        """
        offered = list(directions)
        if self in offered:
            return self
        if bare_code(self.source) == bare_code(self.target):
            return None
        serving = [other for other in offered if all(map(_serves, other, self))]
        return serving[0] if len(serving) == 1 else None

    def __str__(self) -> str:
        return f"{self.source}-{self.target}"


def _parse(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) == 2:
        value = "-".join(str(code).replace("-", "_") for code in value)
    return Langs.parse(value) if isinstance(value, str) else value


LangsField = Annotated[Langs, BeforeValidator(_parse), PlainSerializer(str)]
"""`Langs` as a setting, written `en-ja`."""
Directions = Annotated[tuple[LangsField, ...], BeforeValidator(split_commas)]


def bare_code(code: str) -> str:
    """The language alone: `pt`, for `pt_br`, `pt-BR` or `por_Latn`."""
    return guess_tag(code).language


def best_matches(code: str, marks: Sequence[str]) -> list[int]:
    """The indices of the `marks` that name the language `code` best. Marks are in any spelling.

    `en` matches `en-GB` if nothing is plain `en`, and `pt_br` matches `pt` if nothing is `pt-BR`.
    Another region or script never matches. Several indices mean that the marks compete.
    """
    distances = [_distance(guess_tag(code), guess_tag(mark)) for mark in marks]
    least = min((x for x in distances if x is not None), default=-1)
    return [index for index, distance in enumerate(distances) if distance == least]


def _distance(wanted: Tag, mark: Tag) -> int | None:
    """0 for the same code, more for a mark that only fits, and None for one that does not."""
    languages = {tag.language.removeprefix("x_") for tag in (wanted, mark)}
    if (
        (len(languages) > 1 and languages != _NORWEGIAN)
        or mark.variant not in ("", wanted.variant)
        or mark.script not in ("", wanted.usual_script)
        or (mark.region and wanted.region and mark.region != wanted.region)
    ):
        return None
    return (str(mark) != str(wanted)) + (mark.usual_script != wanted.usual_script)


def _serves(offered: str, wanted: str) -> bool:
    has, wants = guess_tag(offered), guess_tag(wanted)
    alike = (has.usual_script, has.variant) == (wants.usual_script, wants.variant)
    return alike and _distance(wants, has) is not None


def title_as_code(title: str, langs: Langs) -> str:
    """A column title or a key as a mark for `best_matches`.

    A name of one of `langs`, in English or in either language, becomes a code: `日本語` is `ja`,
    and `Portuguese (Brazil)` is `pt_BR`. Any other title is returned as it is.
    """
    languages, details = _names(langs)
    words = title_words(title)
    for length in range(len(words), 0, -1):
        if code := languages.get(" ".join(words[:length])):
            rest = " ".join(words[length:])
            return "_".join([code, *(details.get(rest) or rest).split()])
    return title


@cache
def _names(langs: Langs) -> tuple[dict[str, str], dict[str, str]]:
    """The codes of these languages by their names, and those of all scripts and regions."""
    from babel import Locale, localedata

    bare = {bare_code(code) for code in langs}
    languages, details = {_name_key(language_name(code)): code for code in (*langs, *bare)}, {}
    for spoken in sorted({"en", *bare, *(["zh_Hant"] if "zh" in bare else [])}):
        if localedata.exists(spoken):
            locale = Locale.parse(spoken)
            for code, name in locale.languages.items():
                if code.partition("_")[0] in bare:
                    languages[_name_key(name)] = code
            for code, name in (*locale.territories.items(), *locale.scripts.items()):
                details[_name_key(name)] = code
    return languages, details


def title_words(title: str) -> list[str]:
    """Its words, whatever their case and width."""
    return re.findall(r"[^\W_]+", normalize("NFKC", title).casefold())


def _name_key(name: str) -> str:
    return " ".join(title_words(name))


def file_for_direction(folder: Path, stem: str, langs: Langs, suffix: str) -> Path:
    """`folder/STEM.en-ja.SUFFIX`, or the file that is there under another spelling of `langs`."""
    usual = folder / f"{stem}.{langs}{suffix}"
    if usual.exists() or not folder.is_dir():
        return usual
    for file in sorted(folder.iterdir()):
        found = re.fullmatch(rf"{re.escape(stem)}\.([\w-]+){re.escape(suffix)}", file.name)
        if found and _spells(found[1], langs):
            return file
    return usual


def _spells(text: str, langs: Langs) -> bool:
    try:
        return stored_direction(text) == str(langs) or Langs.parse(text) == langs
    except ValueError:
        return False
