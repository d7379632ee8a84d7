"""What the derived cosine band removes from clean corpora, and from ones with 30% mismatches.

    python benchmarks/band.py --data DATA --vectors DIR

Each set gives 1,000 human pairs that pass the rules, or 500 if the method was not tuned on it. Each
sentence is embedded once, and its vector is kept in DIR. For the noisy corpus, 30% of the pairs
trade targets at random; the rates are means over 20 such draws.
"""

import argparse
import random
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tabulate import tabulate

from llmmt.corpus.cleaning import RULES, judge
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus
from llmmt.metrics.band import NEAR_COPY, SHUFFLES, cheapest_threshold

ENCODERS = ["LaBSE", "paraphrase-multilingual-MiniLM-L12-v2"]
TUNING = {
    "BSD dev": "bsd/dev.json",
    "AMI dev": "ami/dev.json.gz",
    "KFTT dev": "kftt-data-1.0/data/orig/kyoto-dev.*",
}
UNSEEN = {
    "BSD test": "bsd/test.json",
    "AMI test": "ami/test.json.gz",
    "Tatoeba": "tatoeba/*.gz",
    "WMT22 en-ja": "wmt22/xml/wmttest2022.en-ja.all.xml.xz",
    "newstest2014 en-de": "wmt-ende/newstest2014.*",
}
NOISE, DRAWS = 0.3, 20


def vectors_of(encoder: str, name: str, data: Path, store: Path) -> np.ndarray:
    """Unit vectors, as [side, pair, dimension]."""
    file = store / f"{encoder} {name}.npy"
    if not file.exists():
        import torch

        from llmmt.models.encoders.folder import EncoderFolder
        from llmmt.models.encoders.loading import load_encoder
        from llmmt.runtime.devices import default_device

        langs = Langs.parse("en-de" if name.endswith("en-de") else "en-ja")
        files = sorted(data.glob((TUNING | UNSEEN)[name]), key=lambda x: ".en" not in x.name)
        corpus = Corpus(tuple(files), langs)
        with TemporaryDirectory() as work:
            pairs = list(compress(corpus.pairs(), judge(corpus, RULES, Path(work)) == 0))
        pairs = random.Random(0).sample(pairs, 1000 if name in TUNING else 500)
        folder = EncoderFolder(f"sentence-transformers/{encoder}")
        encoded = load_encoder(folder, torch.float32, default_device()).encode([*chain(*pairs)])
        sides = torch.stack([encoded.of(side) for side in zip(*pairs, strict=True)])
        np.save(file, torch.nn.functional.normalize(sides, dim=-1).cpu().numpy())
    return np.load(file)


def removed(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each pair, whether the band that `llmmt filter` derives from these pairs removes it."""
    shifts = range(SHUFFLES + 1)
    observed, *shuffled = (np.sum(sources * np.roll(targets, -x, 0), axis=1) for x in shifts)
    low, _ = cheapest_threshold(observed, np.concatenate(shuffled))
    return (observed < low) | (observed >= NEAR_COPY)


def rates(sources: np.ndarray, targets: np.ndarray) -> list[float]:
    """Percentages: clean pairs lost; with noise, mismatches removed and translations lost."""
    rng, noisy = np.random.default_rng(0), []
    for _ in range(DRAWS):
        wrong = rng.choice(len(sources), int(NOISE * len(sources)), replace=False)
        mixed = targets.copy()
        mixed[wrong] = targets[np.roll(wrong, 1)]
        gone = removed(sources, mixed)
        noisy.append([gone[wrong].mean(), np.delete(gone, wrong).mean()])
    return [100 * x for x in (removed(sources, targets).mean(), *np.mean(noisy, axis=0))]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--vectors", type=Path, required=True)
    options = parser.parse_args()
    options.vectors.mkdir(parents=True, exist_ok=True)
    for encoder in ENCODERS:
        found = {x: vectors_of(encoder, x, options.data, options.vectors) for x in TUNING | UNSEEN}
        rows = [[name, len(sides[0]), *rates(*sides)] for name, sides in found.items()]
        titles = [encoder, "pairs", "clean: lost", "noisy: caught", "noisy: lost"]
        print(tabulate(rows, titles, floatfmt=".1f"), end="\n\n")


if __name__ == "__main__":
    main()
