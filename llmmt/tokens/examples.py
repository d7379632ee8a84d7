"""Fine-tuning examples on disk: a prompt's ids, then the target's, then the end token."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from llmmt.corpus.languages import Langs
from llmmt.corpus.pairs import Pair
from llmmt.runtime.iteration import map_ahead
from llmmt.tokens.prompts import Prompts
from llmmt.tokens.sequences import Ints, Sequences, id_dtype
from llmmt.tokens.tokenizer import Tokenizer


def write_examples(
    stem: Path,
    blocks: Iterable[tuple[Langs, list[Pair]]],
    tokenizer: Tokenizer,
    prompts: Prompts,
    max_length: int,
) -> tuple[dict[str, int], int]:
    """Write the examples. Returns how many each direction has, and how many were too long.

    A long example is left out whole, as a cut one would teach the model to stop early.
    """
    end_id = prompts.end_ids(tokenizer)[0]

    def encode(block: tuple[Langs, list[Pair]]) -> tuple[Langs, list[list[int]], int]:
        langs, pairs = block
        # Encoded separately: in decoding, no token can span the prompt and the answer.
        asked = prompts.encode(tokenizer, langs, [pair.source for pair in pairs])
        answers = tokenizer.encode([pair.target for pair in pairs])
        halves: list[list[int]] = []
        for prompt, answer in zip(asked, answers, strict=True):
            if len(prompt) + len(answer) < max_length:
                halves += prompt, [*answer, end_id]
        return langs, halves, len(pairs) - len(halves) // 2

    written: dict[str, int] = {}
    too_long = 0
    for langs, halves, left_out in map_ahead(encode, blocks):
        Sequences.of(halves, id_dtype(len(tokenizer))).append_to(stem)
        written[str(langs)] = written.get(str(langs), 0) + len(halves) // 2
        too_long += left_out
    return written, too_long


@dataclass(frozen=True)
class Examples:
    ids: Ints
    prompt_lengths: Ints
    lengths: Ints

    @classmethod
    def open(cls, stem: Path, tokenizer: Tokenizer) -> Self:
        ids, halves = Sequences.open(stem, id_dtype(len(tokenizer)))
        return cls(ids, halves[::2], halves[::2] + halves[1::2])

    @cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.lengths, dtype=np.int64)

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Ints:
        return self.ids[self._ends[index] - self.lengths[index] : self._ends[index]]
