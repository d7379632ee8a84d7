"""Prepare the real English-Japanese pairs and text of the recipes in docs/results.md.

    python benchmarks/small_corpora.py --data DATA --out corpora

DATA holds the corpora in the layout that docs/results.md lists.
"""

import argparse
import random
from pathlib import Path

from llmmt.corpus.languages import Langs
from llmmt.corpus.overlap import comparable
from llmmt.corpus.pairs import Corpus, Pair, write_pairs

EN_JA = Langs("en", "ja")


def read(data: Path, *names: str, columns: tuple[int, int] | None = None) -> list[Pair]:
    return list(Corpus(tuple(data / name for name in names), EN_JA, columns).pairs())


def tanaka(data: Path, split: str, suffix: str = "") -> list[Pair]:
    """Its Japanese comes cut into words, which no other corpus and no user's text is."""
    pairs = read(data, f"tanaka/{split}.en{suffix}", f"tanaka/{split}.ja{suffix}")
    return [Pair(english, japanese.replace(" ", "")) for english, japanese in pairs]


def with_mismatches(pairs: list[Pair], share: float, rng: random.Random) -> list[Pair]:
    drawn = (rng.sample(pairs, 2) for _ in range(round(share * len(pairs))))
    mixed = pairs + [Pair(one.source, other.target) for one, other in drawn]
    rng.shuffle(mixed)
    return mixed


def tatoeba_splits(tatoeba: list[Pair], earlier: list[Pair]) -> dict[str, list[Pair]]:
    """Short pairs, with no sentence twice and none of the `earlier` ones."""
    seen, pairs = {comparable(side) for pair in earlier for side in pair}, []
    for pair in random.Random(0).sample(tatoeba, len(tatoeba)):
        if len(pair.source) < 60 and seen.isdisjoint(sides := set(map(comparable, pair))):
            seen |= sides
            pairs.append(pair)
    splits = {"dev": pairs[:1000], "test": pairs[1000:4000], "train": pairs[4000:]}
    return {f"tatoeba-{name}": split for name, split in splits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data, rng = arguments.data, random.Random(0)
    train = tanaka(data, "train", ".gz")
    kyoto = read(data, "kyoto-wiki/train.tsv.xz", columns=(2, 3))
    tatoeba = read(data, *(f"tatoeba/tatoeba-test-v2021-08-07.{x}.gz" for x in ("eng", "jpn")))
    corpora = {
        "tanaka-noisy": with_mismatches(train[1000:], 0.1, rng),
        "tanaka-sft": train[:1000],
        "tanaka-train": train[1000:],
        "tanaka-5k": train[1000:6000],
        "all": train[1000:] + kyoto + tatoeba,
        "small": train[1000:] + rng.sample(kyoto, 15_000) + tatoeba,
    }
    for split in ("dev", "test"):
        kftt = (f"kftt-data-1.0/data/orig/kyoto-{split}.{code}" for code in EN_JA)
        corpora[f"tanaka-{split}"] = tanaka(data, split)
        corpora[f"kftt-{split}"] = read(data, *kftt)
    corpora["tanaka-large-test"] = corpora["tanaka-test"] + train[:1000]
    corpora |= tatoeba_splits(tatoeba, train + corpora["tanaka-dev"] + corpora["tanaka-test"])
    corpora["kftt-tune"] = read(data, *(f"kftt-data-1.0/data/orig/kyoto-tune.{x}" for x in EN_JA))
    corpora["bsd-test"] = read(data, "bsd/test.json")
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, pairs in corpora.items():
        write_pairs(arguments.out / f"{name}.tsv", pairs)
        print(f"{name}.tsv: {len(pairs):,} pairs")
    english = "".join(f"{pair.source}\n" for pair in train[6000:])
    (arguments.out / "tanaka-other.en").write_text(english, encoding="utf-8")
    print(f"tanaka-other.en: {len(train[6000:]):,} sentences")


if __name__ == "__main__":
    main()
