"""What a column's title or a record's key says: a language, a role, or nothing."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from llmmt.corpus.languages import Langs, bare_code, best_matches, title_as_code, title_words
from llmmt.runtime.language_codes import guess_tag

_FILLERS = {"text", "sentence", "sentences", "segment"}
_SOURCES = {"source", "src", "original", "原文"}
_TARGETS = {"target", "tgt", "trg", "translation", "reference", "ref", "訳文", "翻訳"}
_LANGUAGE_WORDS = {"lang", "language", "locale"}
_DIRECTION_TITLES = {"lp", "langpair", "lang pair", "language pair"}
_TITLE_CHARS = 40
_SENTENCE_ENDS = (".", "!", "?", "。")


class Candidates(NamedTuple):
    """The indices of the titles that could be the source's, and the target's."""

    sources: list[int]
    targets: list[int]


def find_titles(titles: Sequence[str], langs: Langs) -> Candidates | None:
    """The titles that name the two languages or, failing that, the two roles."""
    gists = [_gist(title) for title in titles]
    if sum(map(bool, gists)) < 2:
        return None
    by_language = _by_language(gists, langs)
    if all(by_language) and by_language.sources != by_language.targets:
        return by_language
    sources = [index for index, gist in enumerate(gists) if gist in _SOURCES | _FILLERS]
    targets = [index for index, gist in enumerate(gists) if gist in _TARGETS]
    if not (sources and targets):
        return None
    # In `en, translation, source`, the source may be where the text came from.
    return Candidates(sorted({*sources, *by_language[0]}), sorted({*targets, *by_language[1]}))


def _by_language(gists: Sequence[str], langs: Langs) -> Candidates:
    marks = [gist and title_as_code(gist, langs) for gist in gists]
    return Candidates(*(best_matches(code, marks) for code in langs))


def names_language(title: str, code: str, langs: Langs) -> bool:
    """Whether `title` is a code or a name of the language `code`, in any of its variants."""
    if not (gist := _gist(title)):
        return False
    mark = title_as_code(gist, langs)
    return bare_code(mark) == bare_code(code) and not guess_tag(mark).variant


def direction_columns(titles: Sequence[str], sides: Sequence[str], langs: Langs) -> list[int]:
    """The columns that give each row's languages: `src_lang` and `tgt_lang`, or `lp`.

    There are none to heed if the titles of the two `sides` name the languages themselves.
    """
    words = [title_words(re.sub("(?<=[a-z])(?=[A-Z])", " ", title)) for title in titles]
    found = [
        [n for n, x in enumerate(words) if len(x) == 2 and x[0] in role and x[1] in _LANGUAGE_WORDS]
        for role in (_SOURCES, _TARGETS)
    ]
    if not all(found):
        found = [[n for n, x in enumerate(words) if " ".join(x) in _DIRECTION_TITLES]]
    if not all(found) or all(_by_language([_gist(side) for side in sides], langs)):
        return []
    return [indices[0] for indices in found]


@lru_cache(maxsize=4096)
def _gist(title: str) -> str:
    """The words that matter: `en us`, for `"Text (en-US)"`. Empty for a sentence."""
    title = title.strip()
    if len(title) > _TITLE_CHARS or title.endswith(_SENTENCE_ENDS):
        return ""
    words = title_words(title)
    words = [word for word in words if word not in _FILLERS] or words[:1]
    return " ".join([word for word in words if word not in _SOURCES | _TARGETS] or words)
