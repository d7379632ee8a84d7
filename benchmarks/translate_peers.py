"""The peers of translate.py, each set up for speed. Each opens as a function of requests."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import sdpa_kernel
from transformers import ContinuousBatchingConfig, GenerationConfig

from llmmt.decode.causal.ct2 import CausalCTranslate2
from llmmt.decode.causal.engine import shared_opening
from llmmt.decode.search import Request, cut
from llmmt.models.attention import ANY_SHAPE_KERNELS
from llmmt.runtime.iteration import batched

Run = Callable[[list[Request]], list[list[int]]]


@dataclass(frozen=True)
class Task:
    """What every side must do."""

    beam: int
    stops: frozenset[int]
    lengths: dict[tuple[int, ...], int]
    """By prompt, where its output is made to stop. No side may sort or plan by these."""

    def length(self, request: Request) -> int:
        return self.lengths.get(tuple(request.prompt), request.limit)

    def cut(self, requests: list[Request], outputs: list[list[int]]) -> list[list[int]]:
        pairs = zip(requests, outputs, strict=True)
        return [cut(ids, self.length(request), self.stops) for request, ids in pairs]


def in_batches(run: Run, size: int) -> Run:
    return lambda requests: [ids for batch in batched(requests, size) for ids in run(batch)]


@contextmanager
def generate(model: Any, task: Task, size: int) -> Iterator[Run]:
    """Padded batches, in which each row stops at its own limit."""
    options: dict[str, Any] = {"num_beams": task.beam, "eos_token_id": sorted(task.stops) or None}
    criteria = []
    if task.beam > 1 and task.stops:
        # `generate` keeps `beam` candidates for each listed token, and a base model has many that
        # hold a line break. Only a row's best few can matter, so this gives the same far sooner.
        stops = torch.tensor(sorted(task.stops), device=model.device)

        def keep_best_stops(so_far: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            best = scores[:, stops].topk(min(task.beam, len(stops)))
            masked = scores.index_fill(-1, stops, -torch.inf)
            return masked.scatter_(-1, stops[best.indices], best.values)

        options["eos_token_id"] = options["eos_token_id"][: task.beam]
        options["logits_processor"] = [keep_best_stops]
        criteria.append(lambda so_far, scores, **unused: torch.isin(so_far[:, -1], stops))

    @sdpa_kernel(ANY_SHAPE_KERNELS)  # as llmmt does: cuDNN would plan anew for every shape
    def run(batch: list[Request]) -> list[list[int]]:
        width = max(len(request.prompt) for request in batch)
        rows = [[-1] * (width - len(request.prompt)) + request.prompt for request in batch]
        ids, limits = torch.tensor(rows, device=model.device), list(map(task.length, batch))
        ends = width + torch.tensor(limits, device=model.device)

        def at_limit(so_far: torch.Tensor, scores: Any, **unused: Any) -> torch.Tensor:
            return (so_far.shape[1] >= ends).repeat_interleave(len(so_far) // len(ends))

        output = model.generate(
            input_ids=ids.clamp(min=0),
            attention_mask=(ids >= 0).long(),
            max_new_tokens=max(limits),
            pad_token_id=0,
            stopping_criteria=[at_limit, *criteria],
            **options,
        )
        return task.cut(batch, output[:, width:].tolist())

    yield in_batches(run, size)


@contextmanager
def generate_batch(model: Any, task: Task, size: int) -> Iterator[Run]:
    """The manager behind `generate_batch`, kept warm, and given each request's own limit."""
    ends = sorted(task.stops) or -1
    batching = ContinuousBatchingConfig(max_requests_per_batch=size)
    if model.device.type == "cpu":  # where attention costs the square of a batch's tokens
        batching = ContinuousBatchingConfig(
            16, num_blocks=32 * size, max_batch_tokens=256, max_requests_per_batch=size
        )
    config = GenerationConfig(do_sample=False, eos_token_id=ends, pad_token_id=0)
    with ExitStack() as stack:
        stack.callback(model.set_attn_implementation, model.config._attn_implementation)
        manager = stack.enter_context(
            model.continuous_batching_context_manager(config, continuous_batching_config=batching)
        )

        def run(requests: list[Request]) -> list[list[int]]:
            names = [
                manager.add_request(
                    each.prompt, max_new_tokens=task.length(each), eos_token_id=ends
                )
                for each in requests
            ]
            found = {}
            while len(found) < len(names):
                result = manager.get_result(timeout=1)
                if result.error if result else not manager.is_running():
                    raise RuntimeError(f"generate_batch failed: {result and result.error}")
                if result:
                    found[result.request_id] = result.generated_tokens
            return task.cut(requests, [found[name] for name in names])

        yield run


@contextmanager
def ctranslate2(folder: Path, task: Task, size: int) -> Iterator[Run]:
    """With the prompts' shared opening cached. Greedy rows stop at their own limits."""
    export = CausalCTranslate2(folder, "auto", None)

    def run_batch(batch: list[Request], opening: list[int]) -> list[list[int]]:
        left = list(map(task.length, batch))

        def at_limit(step: Any) -> bool:
            left[step.batch_id] -= 1
            return left[step.batch_id] <= 0

        results = export.generator.generate_batch(
            [export.spell(request.prompt[len(opening) :]) for request in batch],
            static_prompt=export.spell(opening) or None,
            beam_size=task.beam,
            max_length=max(left),
            end_token=sorted(task.stops),
            return_end_token=True,
            include_prompt_in_result=False,
            callback=at_limit if task.beam == 1 else None,
        )
        return task.cut(batch, [result.sequences_ids[0] for result in results])

    def run(requests: list[Request]) -> list[list[int]]:
        opening = shared_opening(requests)[:-1]
        return in_batches(lambda batch: run_batch(batch, opening), size)(requests)

    yield run


@contextmanager
def vllm(python: Path, settings: dict[str, Any], task: Task, size: int | None) -> Iterator[Run]:
    """vLLM's offline engine, in an environment of its own. It sizes its own greedy batches."""
    words = [python, Path(__file__).with_name("translate_vllm.py"), json.dumps(settings)]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

        def run(requests: list[Request]) -> list[list[int]]:
            prompts, limits = [each.prompt for each in requests], list(map(task.length, requests))
            work = [prompts, limits, sorted(task.stops), task.beam]
            print(json.dumps(work), file=peer.stdin, flush=True)
            if not (answer := peer.stdout.readline()):
                raise RuntimeError("vLLM stopped. Its log is above.")
            return task.cut(requests, json.loads(answer))

        try:
            yield in_batches(run, size) if size else run
        finally:
            peer.kill()
