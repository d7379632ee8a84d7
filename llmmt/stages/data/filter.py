"""`llmmt filter`: cheap rules, then the cosine between the two sides of each pair."""

import random
from collections.abc import Iterable, Iterator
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
from llmmt.metrics.similarity import Cosines, Similarity
from llmmt.models.encoders.folder import LEALLA, EncoderFolder, EncoderPrecision, Pooling
from llmmt.runtime.distributed import ProcessGroup, process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.iteration import batched
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Draft, Output, OutputJob
from llmmt.runtime.progress import progress, say
from llmmt.runtime.settings import Role, Settings, split_commas, stage

Verdicts = NDArray[np.uint8]
_VERDICTS = ("kept", *RULES, "below_min", "above_max")
_REJECTED = "rejected.tsv"
_SAMPLE_PAIRS = 1000
_FAR_OFF = 0.05

Rules = Annotated[
    tuple[Rule, ...],
    BeforeValidator(lambda value: () if value == "none" else split_commas(value)),
    AfterValidator(lambda chosen: tuple(rule for rule in RULES if rule in chosen)),
]


class FilterSettings(Settings, title="Filtering"):
    encoder: str = LEALLA
    """LEALLA or any sentence-transformers model, by hub name or folder; or none, for rules only."""
    min: Annotated[float, Field(ge=-1, le=1)] | None = None
    """The lowest cosine kept. By default 0.4 for LEALLA-large, and else derived from the data."""
    max: Annotated[float, Field(gt=-1, le=2)] | None = None
    """Cosines from here up are dropped. By default 0.95 for LEALLA-large, and else 0.999."""
    rules: Rules = RULES
    """The rules that reject pairs before any is embedded, with commas between; or none."""
    pooling: Pooling = "auto"
    """How the encoder makes a sentence's vector, if its folder does not say."""
    precision: EncoderPrecision = "auto"
    """The encoder's precision. auto is fp16 on a GPU, and fp32 on the CPU."""
    shard_size: Annotated[PositiveInt, Role.INCIDENTAL] = 16_384
    """The pairs that a rank embeds and stores at a time."""

    @model_validator(mode="after")
    def _band_can_hold_a_pair(self) -> Self:
        if self.encoder == "none" and (self.min, self.max) != (None, None):
            raise ValueError("min and max bound a cosine, which needs an encoder")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError(f"min ({self.min}) must be below max ({self.max}), or nothing is kept")
        return self

    def encoder_folder(self) -> EncoderFolder | None:
        return None if self.encoder == "none" else EncoderFolder(self.encoder, self.pooling)

    def check(self) -> None:
        if folder := self.encoder_folder():
            folder.head  # noqa: B018


class FilterJob(FilterSettings, CorpusInput, OutputJob):
    def output(self) -> Output:
        inputs = {"corpus": list(self.open_corpus().files)}
        if folder := self.encoder_folder():
            inputs["encoder"] = folder.files
        return Output("filter", self, inputs, is_file=True, companions=[_REJECTED])


@stage(FilterJob)
def filter(job: FilterJob) -> Manifest:
    """Keep the pairs that pass the rules and whose sides' cosine lies in [min, max)."""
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
                f"The rules keep nothing: {_counts(verdicts)}. Check --langs and --rules."
            )
        cosines, band = np.full(len(verdicts), np.nan, np.float32), None
        if folder:
            similarity = Similarity(folder, job.precision)
            band = group.on_main(lambda: _choose_band(job, folder, verdicts == 0, similarity))
            cosines = _cosines(job, group, verdicts == 0, similarity)
            _apply_band(band, cosines, verdicts)
        details = group.on_main(lambda: _write(job, corpus, draft, verdicts, cosines, band))
        read = {"read": count.pairs + count.empty, "empty_side": count.empty}
        bounds = band._asdict() if band else {}
        draft.manifest.results = read | _counts(verdicts) | bounds | details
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


def _cosines(
    job: FilterJob, group: ProcessGroup, wanted: NDArray[np.bool_], similarity: Similarity
) -> Cosines:
    """Every rank reads the corpus, and embeds every n-th shard of it."""
    mine: dict[int, Cosines] = {}
    with progress("embedding", len(wanted), "pairs", unit_scale=True) as bar:

        def advance(pairs: float) -> None:
            bar.update(min(pairs, len(wanted) - bar.n))  # fractions can add up to a little more

        for number, shard in enumerate(batched(job.open_corpus().pairs(), job.shard_size)):
            if number % group.size == group.rank:
                place = slice(number * job.shard_size, (number + 1) * job.shard_size)
                mine[number] = similarity.cosines(shard, wanted[place], advance)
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


def _counts(verdicts: Verdicts) -> dict[str, int]:
    return {name: int((verdicts == code).sum()) for code, name in enumerate(_VERDICTS)}


def _write(
    job: FilterJob,
    corpus: Corpus,
    draft: Draft,
    verdicts: Verdicts,
    cosines: Cosines,
    band: Band | None,
) -> dict[str, Any]:
    """Write the kept and the rejected pairs in one pass, and return the report's details."""
    near = {name: bands.nearest(cosines, x) for name, x in band._asdict().items()} if band else {}
    examples: dict[int, Pair | None] = {place: None for side in near.values() for place in side}

    def kept() -> Iterator[Pair]:
        judged = enumerate(verdicts.tobytes())
        rows: Iterable[Pair] = progress("writing", len(verdicts), "pairs", iterable=corpus.rows())
        with draft.companion(_REJECTED).open("w", encoding="utf-8", newline="\n") as rejected:
            print(*job.langs, "reason", "cosine", sep="\t", file=rejected)
            for pair in rows:
                if all(pair):
                    place, verdict = next(judged)
                    if place in examples:
                        examples[place] = pair
                    if not verdict:
                        yield pair
                        continue
                    cosine = f"{cosines[place]:.4f}" if verdict > len(RULES) else ""
                    print(*pair, _VERDICTS[verdict], cosine, sep="\t", file=rejected)
                elif any(pair):
                    print(*pair, "empty_side", "", sep="\t", file=rejected)

    write_pairs(draft.path, kept())
    if not band:
        return {}

    def example(place: int) -> dict[str, Any]:
        source, target = examples[place] or ("", "")
        cosine, is_kept = round(float(cosines[place]), 4), not verdicts[place]
        return {"source": source, "target": target, "cosine": cosine, "kept": is_kept}

    details = {f"near_{name}": list(map(example, places)) for name, places in near.items()}
    return {"details": {"histogram": bands.histogram(cosines), **details}}
