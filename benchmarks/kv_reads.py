"""How many bytes of the KV cache a GPU's schedule reads at rinna-4b's shape, against those needed.

    python benchmarks/kv_reads.py --data DATA

It needs no GPU. The real scheduler runs with a GPU's batch sizes on a tiny model, and each output
stops at its reference's length. Reads are counted by the Triton kernel's rule, which
tests/gpu/test_paged_attention.py checks load by load. What is needed is counted from the text
alone: at each step of a sentence, its prompt and each distinct opening of its beams, once.
"""

import argparse
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from known_lengths import stopping_at
from shapes import CAUSAL_SHAPES
from texts import EN_JA, add_data_option, pretraining_pairs, sides, wmt22_pairs
from timing import show
from torch import Tensor
from transformers import AutoConfig, AutoModelForCausalLM

from llmmt.decode import transfers
from llmmt.decode.attention.kv_cache import Kernel, KVCache, Placement, Reader
from llmmt.decode.backend import TranslationOptions
from llmmt.decode.causal.backend import CausalBackend
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.engine import base, scheduler
from llmmt.decode.engine.steps import Steps
from llmmt.decode.search import Request, Search
from llmmt.decode.strategies import Strategy
from llmmt.tokens.tokenizer import write_byte_bpe

RINNA = CAUSAL_SHAPES["rinna-4b"]
TOKEN_BYTES = 2 * RINNA["num_hidden_layers"] * RINNA["hidden_size"] * 2
TILE = 64  # the kernel's queries a program, at this head size in bf16
TINY = RINNA | {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 1}
TINY |= {"intermediate_size": 16, "vocab_size": 509, "initializer_range": 0.5}
FREE_ON_AN_H100 = 60 * 2**30


@dataclass
class CountingEngine(CausalEngine):
    counts: Counter[str] = field(default_factory=Counter)

    def kernel(self) -> Kernel:
        def count(placement: Placement) -> Reader:
            self.counts["read"] += pages_read(placement)
            self.counts["passes"] += 1
            self.counts["rows"] = max(self.counts["rows"], len(placement.lengths))
            return lambda queries, *unused: torch.zeros_like(queries)

        return count

    def steps(self, prefix: list[int], cache: KVCache, strategy: Strategy, *rest: Any) -> Steps:
        advance = strategy.advance

        def counted(slots: Tensor, log_probs: Tensor) -> None:
            going = slots[~strategy.done[slots]]
            written = strategy.written[going].numpy()
            beams = strategy.tokens[going, :, : written.max(initial=0)].numpy()
            self.counts["openings"] += distinct_openings(beams, written)
            advance(slots, log_probs)

        strategy.advance = counted
        return super().steps(prefix, cache, strategy, *rest)


def pages_read(placement: Placement) -> int:
    lengths = placement.lengths
    if placement.ancestry is not None:
        on_a_path = placement.ancestry.unflatten(0, (len(lengths), -1)).any(dim=1)
        return int((on_a_path & (torch.arange(on_a_path.shape[1]) < lengths[:, None])).sum())
    tokens, read = placement.starts.diff(), 0
    for first in range(0, placement.most_tokens, TILE):  # each tile reads up to its last token
        read += int((lengths - (tokens - first - TILE).clamp(min=0))[tokens > first].sum())
    return read


def distinct_openings(beams: np.ndarray, written: np.ndarray) -> int:
    """Over all sentences, the nodes in the tree of their beams' tokens."""
    shares = np.logical_and.accumulate(beams[:, :, None] == beams[:, None], axis=-1)
    is_earlier = np.tri(beams.shape[1], k=-1, dtype=bool)[:, :, None]
    is_new = ~(shares & is_earlier).any(axis=2)
    return int((is_new & (np.arange(beams.shape[2]) < written[:, None, None])).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data
    with TemporaryDirectory() as folder:
        texts = sides(pretraining_pairs(data, 30_000))
        tokenizer = write_byte_bpe(Path(folder), texts, RINNA["vocab_size"])
    backend, requests, lengths = CausalBackend(lambda: None, tokenizer, None, 2048), [], {}
    for langs in (EN_JA, EN_JA.reversed):
        sources, targets = zip(*wmt22_pairs(data, langs)[:1024], strict=True)
        asked = backend.requests(sources, TranslationOptions(langs))
        for (prompt, limit), target in zip(asked, tokenizer.encode(targets), strict=True):
            requests.append(Request([id_ % TINY["vocab_size"] for id_ in prompt], limit))
            lengths[tuple(requests[-1].prompt)] = min(len(target) + 1, limit)

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**TINY)).eval()
    for table in (CausalEngine.MOST_ROWS, scheduler.PREFILL_TOKENS, transfers.PASSES_AHEAD):
        table["cpu"] = table["cuda"]
    rows = []
    for beam in (1, 4):
        counting = CountingEngine(model, new_strategy=stopping_at(lengths))
        scale = counting.shape.token_bytes / TOKEN_BYTES
        logits = base.LOGIT_BYTES * 1024 * (TINY["vocab_size"] - scale * RINNA["vocab_size"])
        base.free_memory = lambda device, size=FREE_ON_AN_H100 * scale + logits: int(size)
        counting.decode(requests, Search(beam), frozenset(), int)
        counts = counting.counts
        prompts = sum(len(prompt) * lengths[tuple(prompt)] for prompt, _ in requests)
        read, needed = (
            TOKEN_BYTES * n / 1e9 for n in (counts["read"], prompts + counts["openings"])
        )
        rows.append([beam, read, needed, read / needed, beam * counts["rows"], counts["passes"]])
    headers = [f"Beam, {len(requests):,} sentences", "GB read", "GB needed", "Ratio"]
    show(rows, [*headers, "Most rows", "Passes"], ".3f")


if __name__ == "__main__":
    main()
