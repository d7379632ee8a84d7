"""The false-positive rate of the output checks on human translations, and their recall on numbers.

    python benchmarks/checks.py --data DATA

Each translation is checked with no reference, in both directions. Some have real faults, so the
rates are upper bounds. For recall, one digit of a number that both sides have is changed.
"""

import argparse
import random
import re
import time
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from timing import show

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus, Pair
from llmmt.metrics.checks import FaultFinder
from llmmt.metrics.scores import DEGENERATE

FLORES, KFTT = "flores200_dataset/devtest/{}.devtest", "kftt-data-1.0/data/orig/kyoto-test.{}"
WMT22 = (
    "wmt22/txt/sources/generaltest2022.{0}.src.{1}",
    "wmt22/txt/references/generaltest2022.{0}.ref.A.{1}",
)
SETS = {
    "WMT22 en-ja": ("en-ja", WMT22[0].format("en-ja", "en"), WMT22[1].format("en-ja", "ja")),
    "WMT22 ja-en": ("ja-en", WMT22[0].format("ja-en", "ja"), WMT22[1].format("ja-en", "en")),
    "FLORES-200 devtest en-ja": ("en-ja", FLORES.format("eng_Latn"), FLORES.format("jpn_Jpan")),
    "KFTT test ja-en": ("ja-en", KFTT.format("ja"), KFTT.format("en")),
    "newstest2014 en-de": ("en-de", "wmt-ende/newstest2014.en", "wmt-ende/newstest2014.de"),
}


def with_a_wrong_digit(pairs: Sequence[Pair]) -> Iterator[Pair]:
    rng = random.Random(0)
    for source, target in pairs:
        own = re.findall("[0-9]+", unicodedata.normalize("NFKC", source))
        target = unicodedata.normalize("NFKC", target)
        if shared := [match for match in re.finditer("[0-9]+", target) if match[0] in own]:
            place = rng.randrange(*rng.choice(shared).span())
            digit = rng.choice("123456789".replace(target[place], ""))
            yield Pair(source, target[:place] + digit + target[place + 1 :])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    data, rows = parser.parse_args().data, []
    for name, (direction, *files) in SETS.items():
        langs = Langs.parse(direction)
        pairs = list(Corpus([data / file for file in files], langs).pairs())
        faults, caught, seconds = Counter[str](), [], 0.0
        for way, own in ((langs, pairs), (langs.reversed, [pair.reversed for pair in pairs])):
            finder, start = FaultFinder(way), time.perf_counter()
            faults.update(fault for pair in own for fault in finder.faults(*pair))
            seconds += time.perf_counter() - start
            caught += ["changed_numbers" in finder.faults(*x) for x in with_a_wrong_digit(own)]
        lines = 2 * len(pairs)
        counts = [sum(faults[fault] for fault in DEGENERATE), faults["cut_off"]]
        counts += [faults["changed_numbers"], faults["lost_placeholders"]]
        shares = [100 * count / lines for count in counts]
        rows.append([name, lines, *shares, 100 * sum(caught) / len(caught), round(lines / seconds)])
    titles = ["Degenerate", "Cut off", "Changed numbers", "Lost tags", "Wrong digit caught"]
    show(rows, ["Set", "Lines", *(f"{title}, %" for title in titles), "Lines a second"])


if __name__ == "__main__":
    main()
