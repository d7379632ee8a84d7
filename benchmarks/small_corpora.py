"""Prepare the real pairs and text of the recipes in docs/results.md.

    python benchmarks/small_corpora.py --data DATA --out corpora

DATA holds the corpora in the layout that docs/results.md lists.
"""

import argparse
import random
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.corpus.pairs import Corpus, Pair, write_pairs

EN_JA, EN_DE = Langs("en", "ja"), Langs("en", "de")
MOST_WORDS = 12  # on each side of a short pair


def read(data: Path, *names: str, columns: tuple[int, int] | None = None) -> list[Pair]:
    return list(Corpus(tuple(data / name for name in names), EN_JA, columns).pairs())


def tanaka(data: Path, split: str, suffix: str = "") -> list[Pair]:
    """Its Japanese comes cut into words, which no other corpus and no user's text is."""
    pairs = read(data, f"tanaka/{split}.en{suffix}", f"tanaka/{split}.ja{suffix}")
    return [Pair(english, japanese.replace(" ", "")) for english, japanese in pairs]


def tatoeba_splits(tatoeba: list[Pair], earlier: list[Pair]) -> dict[str, list[Pair]]:
    """Short pairs, with no sentence twice and none of the `earlier` ones."""
    seen, pairs = {comparable(side) for pair in earlier for side in pair}, []
    for pair in random.Random(0).sample(tatoeba, len(tatoeba)):
        if len(pair.source) < 60 and seen.isdisjoint(sides := set(map(comparable, pair))):
            seen |= sides
            pairs.append(pair)
    splits = {"dev": pairs[:1000], "test": pairs[1000:4000], "train": pairs[4000:]}
    return {f"tatoeba-{name}": split for name, split in splits.items()}


def short_english_german(data: Path) -> dict[str, list[Pair]]:
    """The short pairs of WMT's news. A few training pairs are set apart for fine-tuning."""

    def short(name: str) -> list[Pair]:
        files = tuple(data / "wmt-ende" / name.format(code) for code in EN_DE)
        pairs = Corpus(files, EN_DE).pairs()
        return [pair for pair in pairs if all(len(side.split()) <= MOST_WORDS for side in pair)]

    train = short("train.{}.xz")  # already shuffled
    return {
        "ende-short-train": train[512:],
        "ende-short-sft": train[:512],
        "ende-short-dev": short("newstest2013.{}"),
        "ende-short-test": short("newstest2014.{}"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data = arguments.data
    train, dev, test = tanaka(data, "train", ".gz"), tanaka(data, "dev"), tanaka(data, "test")
    tatoeba = read(data, *(f"tatoeba/tatoeba-test-v2021-08-07.{x}.gz" for x in ("eng", "jpn")))
    corpora = {
        "tanaka-train": train[1000:],
        "tanaka-5k": train[1000:6000],
        "tanaka-dev": dev,
        "tanaka-test": test,
        "tanaka-large-test": test + train[:1000],
    }
    corpora |= tatoeba_splits(tatoeba, train + dev + test)
    corpora |= short_english_german(data)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, pairs in corpora.items():
        write_pairs(arguments.out / f"{name}.tsv", pairs)
        print(f"{name}.tsv: {len(pairs):,} pairs")
    english = "".join(f"{pair.source}\n" for pair in train[6000:])
    (arguments.out / "tanaka-other.en").write_text(english, encoding="utf-8")
    print(f"tanaka-other.en: {len(train[6000:]):,} sentences")


if __name__ == "__main__":
    main()
