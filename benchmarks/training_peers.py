"""The stock set-ups that benchmarks/training.py times. They use nothing of llmmt's but its rows."""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from datasets import Dataset
from peft import LoraConfig, get_peft_model

ON_GPU = torch.cuda.is_available()
PROMPTS = (
    "Translate this from English to Japanese:\nEnglish: {}\nJapanese:",
    "これを日本語から英語に翻訳してください:\n日本語: {}\n英語:",
)
PAIRS_AN_UPDATE = 64


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []
        self.tokens: list[Any] = [0]

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if ON_GPU:
            torch.cuda.synchronize()
        self.times.append(time.time())
        self.tokens.append(0)


def counting(trainer: type, clock: Clock) -> type:
    class Counting(trainer):
        def training_step(self, model: Any, inputs: Any, *rest: Any) -> Any:
            mask = inputs.get("attention_mask")
            clock.tokens[-1] += inputs["input_ids"].numel() if mask is None else mask.sum()
            return super().training_step(model, inputs, *rest)

    return Counting


def examples(work: Path, tokenizer: Any) -> Dataset:
    pairs = [line.split("\t") for line in (work / "sft.tsv").read_text("utf-8").splitlines()]
    records = []
    for side, prompt in enumerate(PROMPTS):
        asked = tokenizer([prompt.format(pair[side]) for pair in pairs]).input_ids
        answers = tokenizer([pair[1 - side] for pair in pairs]).input_ids
        for before, after in zip(asked, answers, strict=True):
            before, after = [tokenizer.bos_token_id, *before], [*after, tokenizer.eos_token_id]
            records.append({"input_ids": before + after, "labels": [-100] * len(before) + after})
    return Dataset.from_list(records)


def load_model(job: dict[str, Any], work: Path) -> Any:
    dtype = torch.bfloat16 if ON_GPU else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(work / "model", dtype=dtype)
    model.config.use_cache = False
    if "fp8" in job["setup"]:
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.base_model.layers)
    if "compiled" in job["setup"]:
        for block in model.base_model.layers:
            block.compile()
        model.loss_function = torch.compile(model.loss_function)
    if job["task"] == "lora":
        is_neox = model.config.model_type == "gpt_neox"
        layers = ["query_key_value"] if is_neox else ["q_proj", "k_proj", "v_proj"]
        lora = LoraConfig(
            "CAUSAL_LM", r=16, lora_alpha=32, lora_dropout=0.05, target_modules=layers
        )
        model = get_peft_model(model, lora)
    return model


def arguments(job: dict[str, Any], batch: int, micro_batch: int) -> dict[str, Any]:
    automatic = ["train_micro_batch_size_per_gpu", "gradient_clipping"]
    zero: dict[str, Any] = dict.fromkeys([*automatic, "gradient_accumulation_steps"], "auto")
    zero["zero_optimization"] = {"stage": 2, "overlap_comm": True, "reduce_bucket_size": "auto"}
    lean = ("bf16_master_weights_and_grads", "bf16_optimizer_states") if job["lean_peers"] else ()
    zero["bf16"] = {"enabled": ON_GPU, **dict.fromkeys(lean, True)}
    micro_batch = min(micro_batch, batch // job["ranks"])
    return {
        "output_dir": f"{job['work']}/peer",
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": batch // (micro_batch * job["ranks"]),
        "max_steps": job["updates"],
        "weight_decay": 0.1,
        "bf16": ON_GPU,
        "gradient_checkpointing": job["setup"] == "paper",
        # On one device TRL is at its best without DeepSpeed, where its state fits.
        "deepspeed": None if job["task"] == "lora" and "trl" in job["setup"] else zero,
        "optim": "adamw_torch_fused",
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }


def make_trainer(job: dict[str, Any], work: Path, clock: Clock) -> Any:
    model, size = load_model(job, work), job["micro_batch"]
    stock = counting(transformers.Trainer, clock)
    if job["task"] == "pretrain":
        rows = torch.from_numpy(np.load(work / "train/rows.npy").astype(np.int64))
        settings = transformers.TrainingArguments(**arguments(job, job["rows"], size))
        return stock(model, settings, train_dataset=[{"input_ids": x, "labels": x} for x in rows])
    tokenizer = transformers.AutoTokenizer.from_pretrained(work / "model", pad_token="</s>")
    data = examples(work, tokenizer)
    if job["setup"] == "paper":
        settings = transformers.TrainingArguments(**arguments(job, PAIRS_AN_UPDATE, size))
        return stock(model, settings, transformers.DataCollatorForSeq2Seq(tokenizer), data)
    from trl import SFTConfig, SFTTrainer

    # Rows that hold eight pairs on average, so that an update has as many tokens as the others'.
    length = round(8 * np.mean([len(ids) for ids in data["input_ids"]]))
    options = arguments(job, PAIRS_AN_UPDATE // 8, max(1, size // 8))
    settings = SFTConfig(**options, packing=True, max_length=length)
    return counting(SFTTrainer, clock)(
        model, settings, train_dataset=data, processing_class=tokenizer
    )


def main() -> None:
    job, clock = json.loads(sys.argv[-1]), Clock()
    work = Path(job["work"])
    trainer = make_trainer(job, work, clock)
    trainer.add_callback(clock)
    trainer.train()
    tokens = torch.tensor(list(map(int, clock.tokens[:-1])), device=trainer.args.device)
    if job["ranks"] > 1:
        torch.distributed.all_reduce(tokens)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    record = {"times": clock.times, "tokens": tokens.tolist()}
    record["peak"] = torch.cuda.max_memory_allocated() if ON_GPU else peak
    if trainer.is_world_process_zero():
        (work / "peer.json").write_text(json.dumps(record))


if __name__ == "__main__":
    main()
