"""Generated test sets, and systems that spoil a known share of their references."""

import random

import llmmt
from llmmt.corpus.generated import generate_pairs
from llmmt.corpus.pairs import write_pairs


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


class World:
    def __init__(self, folder, sets, lines=80):
        """`sets` maps each name to its directions."""
        self.folder, self.out, self.suite, self.references = folder, folder / "out", {}, {}
        for seed, (name, directions) in enumerate(sets.items()):
            pairs = generate_pairs(lines, seed)
            write_pairs(folder / f"{name}.tsv", pairs)
            self.suite[name] = {"corpus": folder / f"{name}.tsv", "langs": directions}
            for langs in directions.split(","):
                self.references[name, langs] = [pair[langs == "en-ja"] for pair in pairs]

    def system(self, name, spoiled, **by_set):
        """A folder of outputs, in which a share of the lines end as another line does."""
        rng, folder = random.Random(name), self.folder / "systems" / name
        for (test_set, langs), lines in self.references.items():
            share = by_set.get(test_set, spoiled)
            outputs = [
                line[: len(line) // 2] + rng.choice(lines)[-9:] if rng.random() < share else line
                for line in lines
            ]
            write_lines(folder / f"{test_set}.{langs}.txt", outputs)
        return folder

    def evaluate(self, system, **options):
        usual = {"suite": self.suite, "out": self.out, "metrics": "chrf", "resamples": 1000}
        return llmmt.evaluate(system=system, **usual | {"baseline": "base"} | options)
