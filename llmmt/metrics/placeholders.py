"""Placeholders and markup tags, which a translation must keep as they are."""

import re
from collections import Counter
from collections.abc import Sequence

_PLACEHOLDER = re.compile(
    r"""
      (?! (?<=\d\s) %ig )                                                             # 20 %ige
      (?<![\d%]) % (?: \d+\$ | \(\w+\) )? [-+0#]? \d* (?: \.\d+ )? l{0,2} [sdiufx@]   # %s, %1$d
    | (?<![\w%]) % [1-9] (?![\d$]) | % [A-Z_]{2,} %                                   # %1, %PATH%
    | \{\{ [^{}]+ \}\} | [$%]? \{ [\w.]* (?: [:!] [^{}\s]* )? \}                      # {{x}}, {0}
    | \# [A-Z][A-Z_\d]* \# | __ [A-Z][A-Z_\d]* __                                     # #NAME#
    """,
    re.VERBOSE | re.ASCII,
)
_TAG = re.compile(r"""<(/?[A-Za-z][\w:.-]*)((?:\s+[\w:-]+\s*=\s*[^<>]*)?)\s*/?>""", re.ASCII)
_ID = re.compile(r"""\bid\s*=\s*["']?([\w-]+)""")
_OPENERS = re.compile("[%{#<]|__")


def loses_placeholders(source: str, output: str, references: Sequence[str] = ()) -> bool:
    """Whether `output` lacks, in any order, one that `source` and every reference have."""
    if not _OPENERS.search(source):
        return False
    wanted = _placeholders(source)
    for reference in filter(None, references):
        wanted &= _placeholders(reference)
    return bool(wanted - _placeholders(output))


def _placeholders(text: str) -> Counter[str]:
    """A tag counts by its name and id, since its other attributes may be translated."""
    tags = [f"<{name.lower()} {_ID.findall(rest)}" for name, rest in _TAG.findall(text)]
    return Counter([*tags, *("".join(found.split()) for found in _PLACEHOLDER.findall(text))])
