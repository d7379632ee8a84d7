"""TRL's trainers on given token ids, for benchmarks/align.py and the tests of the losses.

Each id is spelt as a word of its own, so that TRL trains on exactly the tokens that llmmt does.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"

import torch
from datasets import Dataset
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import WhitespaceSplit
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer, GRPOConfig, GRPOTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer

Ids = list[int]
# TRL's defaults recompute every block, and pad to multiples of 128. Both would slow it here.
_SETTINGS = {"activation_checkpointing": False, "report_to": "none", "save_strategy": "no"}
_SETTINGS |= {"disable_tqdm": True, "optim": "adamw_torch_fused", "lr_scheduler_type": "constant"}


def spelt(ids: Sequence[int]) -> str:
    return "".join(f" <{id_}>" for id_ in ids)


def read_ids(text: str) -> Ids:
    return [int(word[1:-1]) for word in text.split()]


def load(folder: Path) -> Any:
    dtype = torch.bfloat16 if torch.cuda.is_available() else torch.float32
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def preference_trainer(
    method: str, model: Any, triples: Sequence[tuple[Ids, Ids, Ids]], **settings: Any
) -> Any:
    """`triples` hold a prompt, a chosen and a rejected output. Both end in the end token."""
    rows = [
        dict(zip(("prompt", "chosen", "rejected"), map(spelt, x), strict=True)) for x in triples
    ]
    arguments = _arguments(model, rows, triples[0][1][-1], settings)
    if method == "cpo":
        return CPOTrainer(args=CPOConfig(**settings, remove_unused_columns=False), **arguments)
    return DPOTrainer(args=DPOConfig(**settings, pad_to_multiple_of=None), **arguments)


def grpo_trainer(
    model: Any,
    prompts: Sequence[Ids],
    end_id: int,
    reward: Callable[[list[Ids], list[Ids]], list[float]],
    samples: Callable[[Ids], list[Ids]] | None = None,
    **settings: Any,
) -> Any:
    """`reward` takes prompts and their outputs. With `samples`, TRL takes those and draws none."""

    def reward_function(prompts: list[str], completion_ids: list[Ids], **_: Any) -> list[float]:
        return reward(list(map(read_ids, prompts)), completion_ids)

    def roll_out(prompts: list[str], trainer: Any) -> dict[str, Any]:
        assert samples
        asked = list(map(read_ids, prompts))
        outputs = [ids for prompt in asked[:: trainer.num_generations] for ids in samples(prompt)]
        return {"prompt_ids": asked, "completion_ids": outputs, "logprobs": None}

    arguments = _arguments(model, [{"prompt": spelt(ids)} for ids in prompts], end_id, settings)
    return GRPOTrainer(
        args=GRPOConfig(**settings, pad_to_multiple_of=None, disable_dropout=True),
        reward_funcs=reward_function,
        rollout_func=roll_out if samples else None,
        **arguments,
    )


def _arguments(
    model: Any, rows: list[dict[str, str]], end_id: int, settings: dict[str, Any]
) -> dict[str, Any]:
    """What all the trainers take. It completes `settings`."""
    words = WordLevel({f"<{id_}>": id_ for id_ in range(model.config.vocab_size)}, "<0>")
    backend = Tokenizer(words)
    backend.pre_tokenizer = WhitespaceSplit()
    ends = dict.fromkeys(["eos_token", "pad_token"], f"<{end_id}>")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, padding_side="left", **ends)
    on_cpu = not torch.cuda.is_available()
    settings |= _SETTINGS | {"use_cpu": on_cpu, "bf16": not on_cpu} | settings
    return {
        "model": model,
        "train_dataset": Dataset.from_list(rows),
        "processing_class": tokenizer,
        "peft_config": settings.pop("peft_config", None),
    }
