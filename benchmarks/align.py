"""The median seconds an update of `llmmt align` and of TRL's GRPO, CPO and DPO trainers.

    python benchmarks/align.py pairs.tsv --langs ja-en --model TUNED

Both get the same fine-tuned model, token ids, batch, optimizer and chrF reward. GRPO is timed with
each drawing its own samples, and then with TRL given llmmt's and the sampling left out. CPO and DPO
get the same triples, and DPO's reference log-probabilities are computed beforehand by both. TRL's
time is the best over --trl-micro-batches.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import sub
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import align_trl
import torch
from align_trl import Ids
from peft import LoraConfig
from timing import do_without_onednn, note, show
from transformers import TrainerCallback

import llmmt
from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Corpus, write_pairs
from llmmt.metrics.rewards import Group, RewardSettings
from llmmt.models.folders import ModelFolder
from llmmt.stages.llm.align.examples import Example
from llmmt.stages.llm.align.sampling import Sampler
from llmmt.train.alignment.preferences import PreferenceBatches
from llmmt.train.loop import _Run

_RATE = 1e-7  # so that the model, and with it the samples' lengths, stay as they are


@dataclass
class Record:
    """What llmmt trained on, for TRL to repeat."""

    examples: dict[tuple[int, ...], Example] = field(default_factory=dict)
    samples: dict[tuple[int, ...], list[Ids]] = field(default_factory=dict)
    limits: list[int] = field(default_factory=list)
    triples: dict[int, Any] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    sampling_seconds: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        decode, update, whole = Sampler.decode, PreferenceBatches.update, _Run._update

        def timed_decode(
            sampler: Sampler, model: Any, examples: Any, search: Any, *rest: Any
        ) -> Any:
            started = time.perf_counter()
            found = decode(sampler, model, examples, search, *rest)
            if search.samples > 1:
                self.sampling_seconds.append(time.perf_counter() - started)
                self.examples |= {tuple(x.prompt): x.example for x in found}
                self.samples |= {tuple(x.prompt): x.ids for x in found}
                self.limits += [request.limit for request in sampler.requests(examples)]
            return found

        def noted_update(batches: PreferenceBatches, indices: Any, share: Any) -> Any:
            self.triples |= {n: batches.triples[n] for n in (indices % len(batches)).tolist()}
            return update(batches, indices, share)

        def timed_update(run: _Run) -> Any:
            started, result = time.perf_counter(), whole(run)
            self.seconds.append(time.perf_counter() - started)
            return result

        with (
            patch.object(_Run, "_update", timed_update),
            patch.object(Sampler, "decode", timed_decode),
            patch.object(PreferenceBatches, "update", noted_update),
        ):
            yield


class Stopwatch(TrainerCallback):
    """An update's generation, reward, passes and step. Loading and collating are left out."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self._started)


@dataclass
class Benchmark:
    options: argparse.Namespace
    work: Path

    def __post_init__(self) -> None:
        options = self.options
        corpus = Corpus((options.corpus,), options.langs, options.columns)
        different = {pair.source: pair for pair in islice(corpus.pairs(), 10_000)}
        dev, *self.pairs = islice(different.values(), 1 + options.updates * options.batch_size)
        write_pairs(self.work / "dev.tsv", [dev])
        write_pairs(self.work / "pairs.tsv", self.pairs)
        self.tokenizer = ModelFolder(str(options.model)).tokenizer

    def llmmt(self, method: str) -> Record:
        options, record = self.options, Record()
        with record.listening():
            llmmt.align(
                self.work / "pairs.tsv",
                dev=self.work / "dev.tsv",
                directions=str(options.langs),
                method=method,
                reward="chrf",
                samples=options.samples if method == "grpo" else 2,
                beta=options.kl_weight if method == "grpo" else None,
                max_steps=options.updates,
                learning_rate=_RATE,
                select="last",
                out=self.work / method,
                overwrite=True,
                redo=True,
                **{
                    name: getattr(options, name)
                    for name in ("langs", "model", "tune", "batch_size")
                },
            )
        return record

    def trl(self, method: str, record: Record, is_given_samples: bool = False) -> float:
        rows = self.options.batch_size * (self.options.samples if method == "grpo" else 1)
        per_source = rows // self.options.batch_size
        times = []
        for size in self.options.trl_micro_batches:
            settings = {
                "per_device_train_batch_size": size * per_source,
                "gradient_accumulation_steps": self.options.batch_size // size,
                "max_steps": self.options.updates,
                "learning_rate": _RATE,
                "output_dir": str(self.work / "trl"),
            }
            if self.options.tune == "lora":
                settings["peft_config"] = LoraConfig.from_pretrained(self.work / method)
                settings["peft_config"].inference_mode = False
            model, stopwatch = align_trl.load(self.options.model), Stopwatch()
            if method == "grpo":
                trainer = self._grpo_trainer(model, record, is_given_samples, settings)
            else:
                triples = [(x.prompt, *x.outputs) for x in record.triples.values()]
                # Whole batches, with as many repeated as llmmt repeated for the ties that it drops.
                triples = (2 * triples)[: self.options.updates * rows]
                settings |= {"precompute_ref_log_probs": True} if method == "dpo" else {}
                trainer = align_trl.preference_trainer(method, model, triples, **settings)
            trainer.add_callback(stopwatch)
            with contextlib.redirect_stdout(io.StringIO()):
                trainer.train()
            times.append(median(stopwatch.seconds))
            note(f"TRL {method}, {size} sources a micro-batch: {times[-1]:.3f} s")
        return min(times)

    def _grpo_trainer(
        self, model: Any, record: Record, is_given_samples: bool, settings: dict[str, Any]
    ) -> Any:
        reward, count = RewardSettings(reward="chrf").load_reward(), self.options.samples

        def rewards(prompts: list[Ids], outputs: list[Ids]) -> list[float]:
            texts = [self.tokenizer.decode(ids).strip() for ids in outputs]
            groups = [
                Group(*record.examples[tuple(prompts[n])][:3], texts[n : n + count])
                for n in range(0, len(texts), count)
            ]
            return [float(value) for group in reward(groups).rewards for value in group]

        return align_trl.grpo_trainer(
            model,
            list(map(list, record.samples)),
            self.tokenizer.end_id,
            rewards,
            (lambda prompt: record.samples[tuple(prompt)]) if is_given_samples else None,
            num_generations=count,
            # TRL has one limit for all sentences. llmmt's longest would be far slower for it.
            max_completion_length=int(median(record.limits)),
            beta=self.options.kl_weight,
            **settings,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--langs", type=Langs.parse, required=True)
    parser.add_argument("--columns", type=int, nargs=2)
    parser.add_argument("--model", type=Path, required=True, help="fine-tuned, and not an adapter")
    parser.add_argument("--methods", nargs="+", default=["grpo", "cpo", "dpo"])
    parser.add_argument("--tune", choices=["full", "lora"], default="full")
    parser.add_argument("--batch-size", type=int, default=32, help="sources an update")
    parser.add_argument("--samples", type=int, default=8)
    parser.add_argument("--kl-weight", type=float, default=0.0)
    parser.add_argument("--updates", type=int, default=8)
    parser.add_argument("--trl-micro-batches", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--no-onednn", action="store_true", help="llmmt with TRL's CPU kernels")
    options = parser.parse_args()
    options.columns = options.columns and tuple(options.columns)
    if options.no_onednn:
        do_without_onednn()
    rows = []
    with TemporaryDirectory() as work:
        benchmark = Benchmark(options, Path(work))
        for method in options.methods:
            record = benchmark.llmmt(method)
            ours = median(record.seconds)
            note(f"llmmt {method}: {ours:.3f} s")
            rows.append([method.upper(), ours, benchmark.trl(method, record)])
            if method == "grpo":
                learning = median(map(sub, record.seconds, record.sampling_seconds))
                given = benchmark.trl(method, record, is_given_samples=True)
                rows.append(["GRPO on the same samples, less the sampling", learning, given])
    show(
        [[*row, row[2] / row[1]] for row in rows],
        ["Seconds an update", "llmmt", "TRL", "Ratio"],
        ".3f",
    )


if __name__ == "__main__":
    main()
