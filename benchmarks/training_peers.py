"""The stock set-ups that benchmarks/training.py times. They use nothing of llmmt's but its rows."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from timing import record_update

from llmmt.runtime.launch import free_port

PROMPTS = (
    "Translate this from English to Japanese:\nEnglish: {}\nJapanese:",
    "これを日本語から英語に翻訳してください:\n日本語: {}\n英語:",
)
MOST_PAIRS_A_ROW = 8


class Clock(transformers.TrainerCallback):
    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.tokens = job, 0

    def on_step_end(self, settings: Any, *_: Any, **__: Any) -> None:
        tokens = self.tokens
        if self.job["ranks"] > 1:
            tokens = torch.as_tensor(tokens, device=settings.device)
            torch.distributed.all_reduce(tokens)
        record_update(Path(self.job["record"]), int(tokens), lean=is_lean(self.job))
        self.tokens = 0


def counting(trainer: type, clock: Clock) -> type:
    class Counting(trainer):
        def training_step(self, model: Any, inputs: Any, *rest: Any) -> Any:
            mask = inputs.get("attention_mask")
            clock.tokens += inputs["input_ids"].numel() if mask is None else mask.sum()
            return super().training_step(model, inputs, *rest)

    return Counting


def uses_deepspeed(job: dict[str, Any]) -> bool:
    """TRL is at its best without it, wherever the optimizer's state fits."""
    if job["setup"] == "trl":
        return job["task"] == "full" and (job["lean"] or job["ranks"] > 1)
    return job["setup"] != "plain"


def is_lean(job: dict[str, Any]) -> bool:
    return job["lean"] and job["task"] != "lora" and uses_deepspeed(job)


def examples(work: Path, tokenizer: Any) -> list[dict[str, list[int]]]:
    pairs = [line.split("\t") for line in (work / "sft.tsv").read_text("utf-8").splitlines()]
    records = []
    for side, prompt in enumerate(PROMPTS):
        asked = tokenizer(
            [prompt.format(pair[side]) for pair in pairs], add_special_tokens=False
        ).input_ids
        answers = tokenizer([pair[1 - side] for pair in pairs], add_special_tokens=False).input_ids
        for before, after in zip(asked, answers, strict=True):
            before, after = [tokenizer.bos_token_id, *before], [*after, tokenizer.eos_token_id]
            records.append({"input_ids": before + after, "labels": [-100] * len(before) + after})
    return records


def load_model(job: dict[str, Any]) -> Any:
    # Without DeepSpeed's master copy, weights that learn stay in fp32, under autocast.
    rounded = job["bf16"] and (uses_deepspeed(job) or job["task"] == "lora")
    dtype = torch.bfloat16 if rounded else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(job["model"], dtype=dtype)
    model.config.use_cache = False
    if "fp8" in job["setup"]:
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.base_model.layers)
    if "compiled" in job["setup"]:
        for block in model.base_model.layers:
            block.compile()
        model.loss_function = torch.compile(model.loss_function)
    if job["task"] == "lora":
        from peft import LoraConfig, get_peft_model

        is_neox = model.config.model_type == "gpt_neox"
        layers = ["query_key_value"] if is_neox else ["q_proj", "k_proj", "v_proj"]
        lora = LoraConfig(
            task_type="CAUSAL_LM", r=16, lora_alpha=32, lora_dropout=0.05, target_modules=layers
        )
        model = get_peft_model(model, lora)
    return model


def arguments(job: dict[str, Any], batch: int, micro_batch: int) -> dict[str, Any]:
    automatic = ["train_micro_batch_size_per_gpu", "gradient_clipping"]
    zero: dict[str, Any] = dict.fromkeys([*automatic, "gradient_accumulation_steps"], "auto")
    zero["zero_optimization"] = {"stage": 2, "overlap_comm": True, "reduce_bucket_size": "auto"}
    lean = ("bf16_master_weights_and_grads", "bf16_optimizer_states") if is_lean(job) else ()
    zero["bf16"] = {"enabled": job["bf16"], **dict.fromkeys(lean, True)}
    micro_batch = max(1, min(micro_batch, batch // job["ranks"]))
    return {
        "output_dir": f"{job['work']}/out",
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": max(1, batch // (micro_batch * job["ranks"])),
        "max_steps": job["updates"],
        "weight_decay": 0.1,
        "bf16": job["bf16"],
        "use_cpu": not torch.cuda.is_available(),
        "gradient_checkpointing": job["setup"] == "paper",
        "deepspeed": zero if uses_deepspeed(job) else None,
        "optim": "adamw_torch_fused",
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def make_trainer(job: dict[str, Any], clock: Clock) -> Any:
    model, work = load_model(job), Path(job["work"])
    batch, size = job["batch_size"], job["micro_batch"]
    stock = counting(transformers.Trainer, clock)
    if job["task"] == "pretrain":
        rows = torch.from_numpy(np.load(work / "train/rows.npy").astype(np.int64))
        settings = transformers.TrainingArguments(**arguments(job, batch, size))
        return stock(model, settings, train_dataset=[{"input_ids": x, "labels": x} for x in rows])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["model"])
    tokenizer.pad_token = tokenizer.eos_token
    data = examples(work, tokenizer)
    if job["setup"] == "paper":
        settings = transformers.TrainingArguments(**arguments(job, batch, size))
        return stock(model, settings, transformers.DataCollatorForSeq2Seq(tokenizer), data)
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    # Rows of so many pairs on average, so that an update has as many tokens as the others'.
    in_a_row = min(size, MOST_PAIRS_A_ROW)
    length = round(in_a_row * np.mean([len(record["input_ids"]) for record in data]))
    options = arguments(job, batch // in_a_row, size // in_a_row)
    settings = SFTConfig(**options, packing=True, max_length=length)
    return counting(SFTTrainer, clock)(
        model, settings, train_dataset=Dataset.from_list(data), processing_class=tokenizer
    )


def main() -> None:
    job = json.loads(sys.argv[-1])
    if uses_deepspeed(job) and job["ranks"] == 1:  # as a launcher would, without its start-up
        os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", LOCAL_WORLD_SIZE="1")
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()))
    clock = Clock(job)
    trainer = make_trainer(job, clock)
    assert trainer.is_deepspeed_enabled == uses_deepspeed(job)
    trainer.add_callback(clock)
    trainer.train()


if __name__ == "__main__":
    main()
