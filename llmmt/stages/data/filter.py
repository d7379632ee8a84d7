"""`llmmt filter`: cheap rules, the cosine between a pair's sides, then its estimated quality."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from llmmt.corpus.cleaning import RULES, Rule, judge
from llmmt.corpus.pairs import Corpus, Pair, write_pairs
from llmmt.corpus.spec import CorpusInput
from llmmt.metrics import band as bands
from llmmt.metrics.band import PAPER_BAND, Band
from llmmt.metrics.comet.folder import DEFAULT_QE
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.estimates import Estimates
from llmmt.metrics.shard_store import PairScores, ShardStore
from llmmt.metrics.similarity import Cosines, Similarity
from llmmt.models.encoders.folder import LEALLA, EncoderFolder, EncoderPrecision, Pooling
from llmmt.models.folders import ModelName
from llmmt.runtime.distributed import ProcessGroup, process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Draft, Output, OutputJob
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Role, Settings, split_commas, stage

Verdicts = NDArray[np.uint8]
_VERDICTS = ("kept", *RULES, "below_min", "above_max", "below_min_qe")
_PERCENTILES = (1, 5, 10, 25, 50, 75, 90)
_REJECTED = "rejected.tsv"
_SAMPLE_PAIRS = 1000
_FAR_OFF = 0.05

Rules = Annotated[
    tuple[Rule, ...],
    BeforeValidator(lambda value: () if value == "none" else split_commas(value)),
    AfterValidator(lambda chosen: tuple(rule for rule in RULES if rule in chosen)),
]


class FilterSettings(Settings, title="Filtering"):
    encoder: ModelName = LEALLA
    """LEALLA or any sentence-transformers model, by hub name or folder; or none, for rules only."""
    min: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The lowest cosine kept. By default 0.4 for LEALLA-large, and else derived from the data."""
    max: Annotated[float, Field(gt=-1, le=2)] | None = None
    """Cosines from here up are dropped. By default 0.95 for LEALLA-large, and else 0.999."""
    min_qe: Annotated[float, Field(le=100)] | None = None
    """The lowest quality estimate kept, from 0 to 100. By default quality is not estimated."""
    qe_model: Annotated[ModelName, Role.INPUT] = DEFAULT_QE
    """The model for --min-qe: a COMET model that needs no reference, such as CometKiwi."""
    rules: Rules = RULES
    """The rules that reject pairs before any is embedded, with commas between; or none."""
    pooling: Pooling = "auto"
    """How the encoder makes a sentence's vector, if its folder does not say."""
    precision: EncoderPrecision = "auto"
    """The precision of the encoder and the QE model. auto is fp16 on a GPU, and fp32 on the CPU."""
    shard_size: Annotated[PositiveInt, Role.INCIDENTAL] = 16_384
    """The pairs that a rank scores and stores at a time."""

    @model_validator(mode="after")
    def _band_can_hold_a_pair(self) -> Self:
        if self.encoder == "none" and (self.min, self.max) != (None, None):
            raise ValueError("min and max bound a cosine, which needs an encoder")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be below max ({self.max}), or nothing is kept")
        if self.min_qe is not None and 0 < self.min_qe < 1:
            raise ValueError(f"min_qe runs from 0 to 100, so write {100 * self.min_qe:g}")
        return self

    def qe(self) -> Comet | None:
        return None if self.min_qe is None else Comet(self.qe_model, kind="qe")

    def encoder_folder(self) -> EncoderFolder | None:
        return None if self.encoder == "none" else EncoderFolder(self.encoder, self.pooling)

    def check(self) -> None:
        if folder := self.encoder_folder():
            folder.head  # noqa: B018
        self.qe()


class FilterJob(FilterSettings, CorpusInput, OutputJob):
    def output(self) -> Output:
        inputs = {"corpus": list(self.open_corpus().files)}
        if folder := self.encoder_folder():
            inputs["encoder"] = folder.files
        if qe := self.qe():
            inputs["qe_model"] = qe.files
        return Output("filter", self, inputs, is_file=True, companions=[_REJECTED])


@stage(FilterJob)
def filter(job: FilterJob) -> Manifest:
    """Keep the pairs that pass the rules, have a cosine in [min, max), and reach any min_qe."""
    job.open_corpus().sample()
    job.check()
    corpus, output, folder = job.open_corpus(), job.output(), job.encoder_folder()
    group = process_group()
    if finished := group.on_main(output.finished):
        return finished
    count = group.on_main(corpus.check)
    with group.writing(output) as draft:
        verdicts = group.on_main(lambda: judge(corpus, job.rules, draft.work))
        if verdicts.all():
            raise LlmmtError(
                f"The rules keep nothing: {_counts(verdicts, job)}. Check --langs and --rules."
            )
        cosines, band = np.full(len(verdicts), np.nan, np.float32), None
        if folder:
            similarity = Similarity(folder, job.precision)
            band = group.on_main(lambda: _choose_band(job, folder, verdicts == 0, similarity))
            cosines = _scores(job, group, verdicts == 0, similarity, "embedding")
            _apply_band(band, cosines, verdicts)
            del similarity  # which frees the device for the QE model
        scores, bounds = {"cosine": cosines}, band._asdict() if band else {}
        if job.min_qe is not None:
            estimates = Estimates(job.qe_model, job.precision)
            scores["qe"] = _scores(job, group, verdicts == 0, estimates, "estimating quality")
            _apply_min_qe(job.min_qe, scores["qe"], verdicts)
            bounds["min_qe"] = job.min_qe
        details = group.on_main(lambda: _write(job, corpus, draft, verdicts, scores, bounds))
        read = {"read": count.pairs + count.empty, "empty_side": count.empty}
        draft.manifest.results = read | _counts(verdicts, job) | bounds | details
    return draft.manifest


def _choose_band(
    job: FilterJob, folder: EncoderFolder, wanted: NDArray[np.bool_], similarity: Similarity
) -> Band:
    derived = job.min is None and not folder.is_lealla_large
    is_long = len(wanted) > job.shard_size
    sample = _sample(job.open_corpus(), wanted) if derived or is_long else []
    low, high = PAPER_BAND if folder.is_lealla_large else (-1, bands.NEAR_COPY)
    if derived:
        low, rate = bands.derive_threshold(sample, similarity)
        say(f"filter: about {rate:.0%} of a sample of {len(sample):,} pairs look like mismatches")
    band = Band(low if job.min is None else job.min, high if job.max is None else job.max)
    if band.min >= band.max:
        raise LlmmtError(f"Nothing can have {band}. Give both --min and --max.")
    say(f"filter: keeping {band}")
    if is_long and not (derived and job.max is None):
        seen = similarity.cosines(sample)
        if band.min > seen.max() + _FAR_OFF or band.max < seen.min() - _FAR_OFF:
            raise _nothing_kept(band, seen, "pair in a sample")
    return band


def _sample(corpus: Corpus, wanted: NDArray[np.bool_]) -> list[Pair]:
    """Random pairs in random order, from the whole corpus, as a crawl is grouped by site."""
    rng, total = random.Random(0), int(wanted.sum())
    chosen = np.zeros(total, bool)
    chosen[rng.sample(range(total), min(total, _SAMPLE_PAIRS))] = True
    with progress("sampling", len(wanted), "pairs", iterable=corpus.pairs()) as pairs:
        sample: list[Pair] = list(compress(compress(pairs, wanted), chosen))
    rng.shuffle(sample)
    return sample


def _scores(
    job: FilterJob, group: ProcessGroup, wanted: NDArray[np.bool_], store: ShardStore, title: str
) -> PairScores:
    """Every rank reads the corpus, and scores every n-th shard of it."""
    mine: dict[int, PairScores] = {}
    with progress(title, len(wanted), "pairs", unit_scale=True) as bar:

        def advance(pairs: float) -> None:
            bar.update(min(pairs, len(wanted) - bar.n))  # fractions can add up to a little more

        for number, shard in enumerate(batched(job.open_corpus().pairs(), job.shard_size)):
            if number % group.size == group.rank:
                place = slice(number * job.shard_size, (number + 1) * job.shard_size)
                mine[number] = store.scores(shard, wanted[place], advance)
            else:
                advance(len(shard))
    shards = {number: found for share in group.gather(mine) for number, found in share.items()}
    return np.concatenate([shards[number] for number in range(len(shards))])


def _apply_band(band: Band, cosines: Cosines, verdicts: Verdicts) -> None:
    verdicts[cosines < band.min] = _VERDICTS.index("below_min")
    verdicts[cosines >= band.max] = _VERDICTS.index("above_max")
    if verdicts.all():
        raise _nothing_kept(band, cosines, "pair")


def _nothing_kept(band: Band, cosines: Cosines, which: str) -> LlmmtError:
    return LlmmtError(
        f"No {which} has {band}: the cosines run from {np.nanmin(cosines):.3f} to "
        f"{np.nanmax(cosines):.3f}. Change --min or --max."
    )


def _apply_min_qe(min_qe: float, estimates: PairScores, verdicts: Verdicts) -> None:
    verdicts[estimates < min_qe] = _VERDICTS.index("below_min_qe")
    if verdicts.all():
        raise LlmmtError(
            f"No pair has a quality estimate of {min_qe:g}: they run from "
            f"{np.nanmin(estimates):.1f} to {np.nanmax(estimates):.1f}. Lower --min-qe."
        )


def _counts(verdicts: Verdicts, job: FilterJob) -> dict[str, int]:
    names = _VERDICTS[:-1] if job.min_qe is None else _VERDICTS
    return {name: int((verdicts == code).sum()) for code, name in enumerate(names)}


def _write(
    job: FilterJob,
    corpus: Corpus,
    draft: Draft,
    verdicts: Verdicts,
    scores: Mapping[str, PairScores],
    bounds: Mapping[str, float],
) -> dict[str, Any]:
    """Write the kept and the rejected pairs in one pass, and return the report's details."""
    bounded = {name: "qe" if name == "min_qe" else "cosine" for name in bounds}
    near = {name: bands.nearest(scores[bounded[name]], x) for name, x in bounds.items()}
    examples: dict[int, Pair | None] = {place: None for side in near.values() for place in side}
    unscored = [""] * len(scores)

    def cells(place: int) -> list[str]:
        values = (column[place] for column in scores.values())
        return ["" if math.isnan(value) else f"{value:.4f}" for value in values]

    def kept() -> Iterator[Pair]:
        judged = enumerate(verdicts.tobytes())
        rows: Iterable[Pair] = progress("writing", len(verdicts), "pairs", iterable=corpus.rows())
        with draft.companion(_REJECTED).open("w", encoding="utf-8", newline="\n") as rejected:
            print(*job.langs, "reason", *scores, sep="\t", file=rejected)
            for pair in rows:
                if all(pair):
                    place, verdict = next(judged)
                    if place in examples:
                        examples[place] = pair
                    if not verdict:
                        yield pair
                        continue
                    figures = cells(place) if verdict > len(RULES) else unscored
                    print(*pair, _VERDICTS[verdict], *figures, sep="\t", file=rejected)
                elif any(pair):
                    print(*pair, "empty_side", *unscored, sep="\t", file=rejected)

    write_pairs(draft.path, kept())

    def example(place: int, kind: str) -> dict[str, Any]:
        source, target = examples[place] or ("", "")
        score, is_kept = round(float(scores[kind][place]), 4), not verdicts[place]
        return {"source": source, "target": target, kind: score, "kept": is_kept}

    results: dict[str, Any] = {}
    details: dict[str, Any] = {}
    if "min" in bounds:
        details["histogram"] = bands.histogram(scores["cosine"])
    if "qe" in scores:
        found = zip(_PERCENTILES, np.nanpercentile(scores["qe"], _PERCENTILES), strict=True)
        results["qe_percentiles"] = {f"{share}%": round(float(x), 1) for share, x in found}
    for name, places in near.items():
        details[f"near_{name}"] = [example(place, bounded[name]) for place in places]
    return results | {"details": details} if details else {}
