"""Finding numbers that a translation changed, across the ways in which languages write them.

Numbers are compared by value, so 1.5 million, 1,5 Mio. and 150万 are the same. One that can be
read in several ways, such as 1,500, is kept if the other text has any of its readings.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from llmmt.corpus.languages import Langs, bare_code

_HAN_DIGITS = dict(zip("〇一二三四五六七八九零两兩", "0123456789022", strict=True))
_TO_DIGITS = str.maketrans(_HAN_DIGITS)
_HAN_POWERS = {"十": 1, "百": 2, "千": 3, "万": 4, "萬": 4, "億": 8, "亿": 8, "兆": 12}
_UNITS = "".join(_HAN_POWERS)
_DIGITS = r"(?:\d{1,3}(?:(?:[ '’、]|[.,] )\d{3}(?!\d))+|\d+)(?:[.,:]\d+)*"
_NUMBER = re.compile(
    rf"{_DIGITS}(?: ?[{_UNITS}]+(?: ?{_DIGITS})?)*|[{''.join(_HAN_DIGITS)}{_UNITS}]+"
)
_MONTH = "(?: ?[月월])"
_DIGIT, _BARE = re.compile(r"\d"), re.compile(rf"({_DIGITS})({_MONTH}?)")
_TERM = re.compile(rf"({_DIGITS})|([{_UNITS}])")
_SCALE_WORDS = {
    "en": {2: "hundred", 3: "thousand k", 5: "lakh lakhs", 6: "million millions mil mln mn m"}
    | {7: "crore crores", 9: "billion billions bn b", 12: "trillion trillions tn"},
    "de": {2: "hundert", 3: "tausend tsd k", 6: "million millionen mio mill"}
    | {9: "milliarde milliarden mrd", 12: "billion billionen bio"},
    "ja": {},
    "zh": {},
}
"""By power of ten. In other languages 1.5 may precede a word for million, so zeros are ignored."""
_WORD = re.compile(rf"[a-zäöüß]+|[{_UNITS}]")
_RANGE_CHARS = 30
_ERAS = {"明治": 1867, "大正": 1911, "昭和": 1925, "平成": 1988, "令和": 2018}
_CLOCK = re.compile(r"\d[:.]\d\d|[\d ][ap]\.?m\b|o'clock|\buhr\b|\d ?[時时点點h]")
_EXACT_FROM = 3
"""No one spells out this many significant digits, so such a number counts even if it is dropped."""


class _Number(NamedTuple):
    values: frozenset[Decimal]
    aliases: frozenset[Decimal]
    """What a translation may write for it: 15 for 3 p.m., or 98 for 1998."""
    parts: tuple[Decimal, ...]
    """Its groups of digits, which a date, a time or a list may have apart."""
    is_required: bool
    """Not so for one in Chinese characters, or for a month, which other languages name."""


class NumberCheck:
    def __init__(self, langs: Langs) -> None:
        codes = list(map(bare_code, langs))
        source_powers, target_powers = map(_powers, codes)
        # A source's outputs are checked in a row, so its last text is worth keeping.
        self._in_source = lru_cache(maxsize=1)(lambda text: list(_numbers(text, source_powers)))
        self._in_target = lru_cache(maxsize=4)(lambda text: list(_numbers(text, target_powers)))
        words = "|".join(source_powers | target_powers)
        self._scaled = re.compile(rf"\d[ -]*(?:[{_UNITS}]|(?:{words})(?![a-z]))")
        self._counts_zeros = all(code in _SCALE_WORDS for code in codes)

    def is_changed(self, source: str, output: str, references: Sequence[str] = ()) -> bool:
        """Whether `output` has another number in place of one of the source's, or drops a long one.

        A number that a reference lacks too, as after a conversion of units, does not count.
        """
        if not _DIGIT.search(source):
            return False
        source, output = _folded(source), _folded(output)
        wanted = {digits for digits, month in _BARE.findall(source) if not month}
        is_kept = wanted <= {digits for digits, _ in _BARE.findall(output)}
        if is_kept and not (self._scaled.search(source) or self._scaled.search(output)):
            return False  # as most lines are, with no need to work out any value
        given, found = self._in_source(source), self._in_target(output)
        lost = self._absent(given, found)
        for reference in filter(None, references) if lost else ():
            lost -= self._absent(given, self._in_target(_folded(reference)))
        if lost and self._absent(found, given):
            return True
        return any(len(_significand(x)) >= _EXACT_FROM for number in lost for x in number.values)

    def _absent(self, numbers: Sequence[_Number], others: Sequence[_Number]) -> set[_Number]:
        written = self._keys(x for other in others for x in (*other.values, *other.parts))
        implied = written | self._keys(x for other in others for x in other.aliases)
        return {
            number
            for number in numbers
            if number.is_required
            and implied.isdisjoint(self._keys(number.values))
            and written.isdisjoint(self._keys(number.aliases))
            and not (number.parts and implied >= self._keys(number.parts))
        }

    def _keys(self, values: Iterable[Decimal]) -> set[object]:
        return set(values if self._counts_zeros else map(_significand, values))


def _powers(language: str) -> dict[str, int]:
    """The power of ten of each word that multiplies a number."""
    words = _SCALE_WORDS.get(language, {})
    return _HAN_POWERS | {word: power for power, text in words.items() for word in text.split()}


def _significand(value: Decimal) -> tuple[int, ...]:
    return value.normalize().as_tuple().digits


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _numbers(text: str, powers: dict[str, int]) -> Iterator[_Number]:
    has_time = bool(_CLOCK.search(text))
    for match in _NUMBER.finditer(text):
        written, after = match[0].translate(_TO_DIGITS), text[match.end() :][:_RANGE_CHARS]
        values = _values(written)
        # In "2 to 3 million", a later word multiplies the 2 as well.
        near = [powers[word] for word in _WORD.findall(after) if word in powers]
        aliases = {value.scaleb(power) for value in values for power in near}
        word = _WORD.match(after.lstrip(" -"))
        parts: tuple[Decimal, ...] = ()
        if word and word[0] in powers and len(word[0]) > 1:  # m may be metres
            values = {value.scaleb(powers[word[0]]) for value in values}
        else:
            parts = _parts(written)
            aliases |= _aliases(values, text[: match.start()].rstrip()[-2:], after)
            aliases |= _other_clocks(written, after) if has_time else set()
        is_required = match[0][0].isdecimal() and not re.match(_MONTH, after)
        if values or parts:
            yield _Number(frozenset(values), frozenset(aliases), parts, is_required)


def _values(written: str) -> set[Decimal]:
    """With each of a point, a comma and a colon as the decimal mark."""
    if written.isdecimal():
        return {Decimal(written)}
    return {value for mark in ".,:" if (value := _value(written, mark)) is not None}


def _value(written: str, decimal_mark: str) -> Decimal | None:
    total = section = pending = Decimal(0)
    for digits, unit in _TERM.findall(written):
        if digits:
            whole, _, fraction = digits.partition(decimal_mark)
            first, *groups = re.split(r"\D+", whole)
            is_grouped = all(len(x) in (2, 3) for x in groups) and len(["000", *groups][-1]) == 3
            if not is_grouped or not (fraction or "0").isdecimal():
                return None
            pending = Decimal(f"{first}{''.join(groups)}.{fraction}")
        elif (power := _HAN_POWERS[unit]) < 4:
            section, pending = section + (pending or Decimal(1)).scaleb(power), Decimal(0)
        elif section or pending or not total:
            total += (section + pending or Decimal(1)).scaleb(power)
            section = pending = Decimal(0)
        else:  # 万亿
            total = total.scaleb(power)
    return total + section + pending


def _parts(written: str) -> tuple[Decimal, ...]:
    groups = re.split(r"[.,:、 ]+", written)
    is_compound = len(groups) > 1 and all(map(str.isdecimal, groups)) and "000" not in groups
    return tuple(filter(None, map(Decimal, groups))) if is_compound else ()


def _aliases(values: set[Decimal], before: str, after: str) -> set[Decimal]:
    found = {value % 100 for value in values if 1000 < value < 2100}
    if before in _ERAS:
        found |= {value + _ERAS[before] for value in values}
    if after.startswith(("割", "成")):  # tenths
        found |= {10 * value for value in values}
    return found


def _other_clocks(written: str, after: str) -> set[Decimal]:
    """A time of day on the 12-hour and the 24-hour clock, with its minutes as a fraction."""
    time = re.fullmatch(r"(\d\d?)(?:[.:](\d\d))?", written)
    if not time or int(time[1]) > 24:
        return set()
    minutes = Decimal(30 if after[1:2] == "半" else time[2] or 0) / 100
    return {
        int(time[1]) % 12 + hours + part for hours in (0, 12, 24) for part in (minutes, Decimal(0))
    }
