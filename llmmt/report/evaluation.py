"""The outcome of an evaluation. Every form of the report is drawn from these records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, computed_field

from llmmt.metrics.optimised import Optimised, distinct, second_metric
from llmmt.metrics.scores import FaultyLines, Score, Verdict, merit
from llmmt.report.history import History


class Result(BaseModel):
    """One system on one test set, by one metric."""

    system: str
    test_set: str
    langs: str
    metric: str
    score: float
    """The mean over the system's runs."""
    interval: tuple[float, float]
    """The 95% bootstrap interval. Over runs, the mean of each end."""
    spread: float | None = None
    """The sample standard deviation over runs, if there are several."""
    difference: float | None = None
    p_value: float | None = None
    """Over runs, the largest; and 1 if their differences do not share a sign."""
    holm_p_value: float | None = None
    """Corrected over all systems and sets of this direction and metric."""
    verdict: Verdict | None = None
    holm_verdict: Verdict | None = None
    signature: str
    runs: list[Score]
    """Each run's score, once for each run of the baseline that it was tested against."""
    optimised_on: list[Optimised] = []
    """How any of its runs was optimised on this very metric, which then flatters it."""

    @property
    def distinct_runs(self) -> list[Score]:
        return list({run.system: run for run in self.runs}.values())


class Column(BaseModel):
    """A test set in one direction."""

    test_set: str
    langs: str
    lines: int | None
    """None if the set was not available."""


class Gap(BaseModel):
    """Something that was asked for and is not in the tables."""

    system: str | None = None
    test_set: str | None = None
    langs: str
    reason: str

    def __str__(self) -> str:
        place = " ".join(filter(None, [self.test_set, self.langs]))
        return (
            f"{self.system} on {place}: {self.reason}" if self.system else f"{place}: {self.reason}"
        )


class Summary(BaseModel):
    """One system against the baseline, over the sets of one direction."""

    system: str
    langs: str
    metric: str
    sets: int
    """The sets on which it was tested."""
    untested: int
    wins: int
    losses: int
    holm_wins: int
    holm_losses: int

    @property
    def clauses(self) -> list[str]:
        if not self.sets:
            return ["not tested"]
        clauses = self._tally() if self.sets > 1 else self._verdict()
        return [*clauses, f"not tested on {self.untested} more"] if self.untested else clauses

    def _tally(self) -> list[str]:
        wins = f"wins on {self.wins} of {self.sets} sets"
        clauses = [f"{wins} ({self.holm_wins} after Holm)" if self.wins else wins]
        if self.losses:
            clauses.append(f"loses on {self.losses} ({self.holm_losses} after Holm)")
        return clauses

    def _verdict(self) -> list[str]:
        verdict = "better" if self.wins else "worse" if self.losses else "no significant difference"
        clauses = [f"{verdict} on 1 set" if self.untested else verdict]
        holds = self.wins + self.losses == self.holm_wins + self.holm_losses
        return clauses if holds else [*clauses, "but not after Holm"]

    def __str__(self) -> str:
        return ", ".join(self.clauses)


class Sample(BaseModel):
    langs: str
    source: str
    reference: str
    outputs: dict[str, str]


@dataclass
class Sentences:
    """The text of one set in one direction, which is too bulky for `Evaluation`."""

    test_set: str
    langs: str
    line_numbers: list[int]
    """Each line's number in the whole set, counted from 1."""
    sources: list[str]
    references: list[str]
    """Blank if the set has only sources."""
    more_references: list[list[str]]
    """The second and later references, if the set has several."""
    outputs: dict[str, list[str]] = field(default_factory=dict)
    """By run."""
    scores: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By run, then by metric."""
    faults: dict[str, FaultyLines] = field(default_factory=dict)
    """By run."""

    def only(self, places: Sequence[int]) -> "Sentences":
        """The lines at these indices, not yet scored."""

        def chosen(lines: list[str]) -> list[str]:
            return [lines[place] for place in places]

        return Sentences(
            self.test_set,
            self.langs,
            [self.line_numbers[place] for place in places],
            chosen(self.sources),
            chosen(self.references),
            list(map(chosen, self.more_references)),
            {run: chosen(lines) for run, lines in self.outputs.items()},
        )


class CurvePoint(NamedTuple):
    """A system on a curve of quality against pretraining tokens."""

    curve: str
    system: str
    tokens: int


@dataclass(frozen=True)
class Table:
    """One direction by one metric."""

    langs: str
    metric: str
    columns: list[Column]
    systems: list[str]
    results: dict[tuple[str, str], Result]
    """By system and test set."""
    summaries: dict[str, Summary]
    second: "Table | None" = None
    """Another metric's table, which is shown beside this one if this one flatters a system."""

    @cached_property
    def optimised(self) -> dict[str, list[Optimised]]:
        """The systems that were optimised on this metric, and how."""
        found: dict[str, list[Optimised]] = {system: [] for system in self.systems}
        for result in self.results.values():
            found[result.system] += result.optimised_on
        return {system: distinct(records) for system, records in found.items() if records}

    @property
    def score_columns(self) -> list[tuple["Table", str]]:
        """Each set's name with this table, and then with any second."""
        tables = [self, self.second] if self.second else [self]
        return [(table, column.test_set) for column in self.columns for table in tables]

    def on(self, test_set: str) -> list[Result]:
        return [result for result in self.results.values() if result.test_set == test_set]

    def is_best(self, result: Result) -> bool:
        """Whether it is the best score on its set, when rounded to two decimals."""
        merits = [merit(self.metric, round(x.score, 2)) for x in self.on(result.test_set)]
        return merit(self.metric, round(result.score, 2)) == max(merits)


class Evaluation(BaseModel):
    out: Path
    systems: list[str]
    """The baseline is first."""
    baseline: str | None
    metrics: list[str]
    alpha: float
    columns: list[Column]
    results: list[Result]
    missing: list[Gap]
    notes: list[str]
    """What may mislead a reader of the scores."""
    curves: dict[str, dict[str, int]] = {}
    """For each curve of quality against pretraining, its systems and their pretraining tokens."""
    history: History
    samples: list[Sample]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> list[Summary]:
        return [summary for table in self.tables() for summary in table.summaries.values()]

    @property
    def directions(self) -> list[str]:
        return list(dict.fromkeys(column.langs for column in self.columns))

    @property
    def has_runs(self) -> bool:
        return any(len(result.runs) > 1 for result in self.results)

    @property
    def curve_points(self) -> list[CurvePoint]:
        """By curve, then by tokens."""
        return [
            CurvePoint(curve, system, tokens)
            for curve, points in self.curves.items()
            for system, tokens in sorted(points.items(), key=lambda point: point[1])
        ]

    def tables(self) -> Iterator[Table]:
        for langs in self.directions:
            every = (self._table(langs, metric) for metric in self.metrics)
            tables = {table.metric: table for table in every if table.results}
            for metric, table in tables.items():
                flattered = [x for x in self.results if x.system in table.optimised]
                records = [record for x in flattered for record in x.optimised_on]
                second = second_metric(metric, tables, records) if flattered else None
                yield replace(table, second=tables[second]) if second else table

    def _table(self, langs: str, metric: str) -> Table:
        columns = [column for column in self.columns if column.langs == langs]
        results = [x for x in self.results if (x.langs, x.metric) == (langs, metric)]
        summaries = {
            system: _summarise(system, langs, metric, results, len(columns))
            for system in self.systems
            if self.baseline not in (None, system)
        }
        by_cell = {(result.system, result.test_set): result for result in results}
        return Table(langs, metric, columns, self.systems, by_cell, summaries)

    def sample_text(self, count: int = 3) -> str:
        """The first few sentences of each direction, as every system translated them."""
        blocks = []
        for langs in self.directions:
            for sample in [x for x in self.samples if x.langs == langs][:count]:
                rows = [("source", sample.source)]
                rows += [("reference", sample.reference)] if sample.reference else []
                rows += sample.outputs.items()
                width = max(len(name) for name, _ in rows)
                blocks.append("\n".join(f"{name:<{width}}  {text}" for name, text in rows))
        return "\n\n".join(blocks)


def _summarise(system: str, langs: str, metric: str, results: list[Result], sets: int) -> Summary:
    tested = [result for result in results if result.system == system and result.verdict]
    raw, holm = [x.verdict for x in tested], [x.holm_verdict for x in tested]
    return Summary(
        system=system,
        langs=langs,
        metric=metric,
        sets=len(tested),
        untested=sets - len(tested),
        wins=raw.count("better"),
        losses=raw.count("worse"),
        holm_wins=holm.count("better"),
        holm_losses=holm.count("worse"),
    )
