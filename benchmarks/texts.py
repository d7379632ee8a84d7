"""The benchmarks' text: real corpora if their folder is given, and otherwise made-up words.

Made-up text has Zipf's word frequencies and log-normal sentence lengths, with a median of about
25 tokens. That is all that the speed of a model with random weights depends on.
"""

import argparse
import random
from itertools import accumulate, islice
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus, Pair

EN_JA = Langs("en", "ja")
_SFT_FILES = [
    "wmt20/newsdev2020-enja.en wmt20/newsdev2020-enja.ja",
    "wmt20/newstest2020-enja.en wmt20/newstest2020-enja.ja",
    "wmt20/newstest2020-jaen.en wmt20/newstest2020-jaen.ja",
    "flores200_dataset/dev/eng_Latn.dev flores200_dataset/dev/jpn_Jpan.dev",
    "flores200_dataset/devtest/eng_Latn.devtest flores200_dataset/devtest/jpn_Jpan.devtest",
]
_WORDS, _MEDIAN_WORDS, _MOST_WORDS = 20_000, 22, 120


def add_data_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, help="the real corpora; by default, made-up text")


def made_up(count: int, langs: Langs = EN_JA, seed: int = 0) -> list[Pair]:
    rng, lexicons = random.Random(seed), [_lexicon(code) for code in langs]
    weights = list(accumulate(1 / rank for rank in range(1, _WORDS + 1)))

    def sentence(side: int, length: float) -> str:
        size = max(1, min(_MOST_WORDS, round(length * rng.lognormvariate(0, 0.15))))
        return " ".join(rng.choices(lexicons[side], cum_weights=weights, k=size)) + "."

    lengths = [_MEDIAN_WORDS * rng.lognormvariate(0, 0.55) for _ in range(count)]
    return [Pair(sentence(0, length), sentence(1, length)) for length in lengths]


def _lexicon(code: str) -> list[str]:
    rng = random.Random(code)
    latin = [consonant + vowel for consonant in "bdfgklmnprstvw" for vowel in "aeiou"]
    syllables = list(map(chr, range(ord("あ"), ord("ん")))) if code == "ja" else latin
    return ["".join(rng.choices(syllables, k=rng.randint(2, 3))) for _ in range(_WORDS)]


def pretraining_pairs(data: Path | None, count: int | None) -> list[Pair]:
    """English and Japanese from Wikipedia's articles on Kyoto."""
    if not data:
        return made_up(count or 150_000)
    return list(islice(Corpus((data / "kyoto-wiki/train.tsv.xz",), EN_JA, (2, 3)).pairs(), count))


def sft_pairs(data: Path | None) -> list[Pair]:
    """The WMT20 and FLORES pairs that the paper fine-tunes on."""
    if not data:
        return made_up(6000, seed=1)
    corpora = [Corpus(tuple(data / name for name in x.split()), EN_JA) for x in _SFT_FILES]
    return [pair for corpus in corpora for pair in corpus.pairs()]


def wmt22_pairs(data: Path | None, langs: Langs) -> list[Pair]:
    if not data:
        return made_up(2048, langs, seed=2)
    files = (
        data / f"wmt22/txt/sources/generaltest2022.{langs}.src.{langs.source}",
        data / f"wmt22/txt/references/generaltest2022.{langs}.ref.A.{langs.target}",
    )
    return list(Corpus(files, langs).pairs())


def sides(pairs: list[Pair]) -> list[str]:
    return [side for pair in pairs for side in pair]
