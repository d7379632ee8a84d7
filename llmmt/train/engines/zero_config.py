"""DeepSpeed's settings: the ZeRO part from a file, and the rest from the job."""

import json
from pathlib import Path
from typing import Any

from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.files import shipped_folder

# Two sources for one setting would let the manifest say one thing and the run do another.
_SET_BY_THE_JOB = {
    "bf16", "bfloat16", "data_types", "fp16", "gradient_accumulation_steps", "gradient_clipping",
    "optimizer", "scheduler", "torch_autocast", "train_batch_size",
    "train_micro_batch_size_per_gpu",
}  # fmt: skip


def read_zero_config(name: str) -> dict[str, Any]:
    shipped = {
        path.stem: path for path in sorted(shipped_folder("configs/deepspeed").glob("*.json"))
    }
    path = shipped.get(name, Path(name))
    if not path.is_file():
        raise LlmmtError(f"deepspeed: {name} is not a file. {suggestion(name, shipped)}")
    try:
        config = json.loads(path.read_bytes())
        stage = config["zero_optimization"]["stage"]
    except (ValueError, KeyError, TypeError) as error:
        raise LlmmtError(
            f"{path} must be JSON with zero_optimization.stage ({error}). Start from "
            f"{shipped['zero2']}."
        ) from None
    if stage not in (2, 3):
        raise LlmmtError(f"{path}: use ZeRO stage 2 or 3, not {stage!r}.")
    if taken := sorted(_SET_BY_THE_JOB & config.keys()):
        raise LlmmtError(f"{path}: remove {', '.join(taken)}. The command's options set that.")
    return config


def offloads(config: dict[str, Any]) -> bool:
    offloading = config["zero_optimization"].get("offload_optimizer") or {}
    return offloading.get("device", "none") != "none"


def pins_host_memory(config: dict[str, Any]) -> bool:
    return bool(config["zero_optimization"]["offload_optimizer"].get("pin_memory"))


def complete(config: dict[str, Any], bf16: bool, clip: float, parameters: int) -> dict[str, Any]:
    """The whole DeepSpeed config: a ZeRO file's, with what follows from the job."""
    zero = dict(config["zero_optimization"])
    # The bucket is allocated whole for every pass, however few parameters are trained.
    zero["reduce_bucket_size"] = min(int(zero.get("reduce_bucket_size", 5e8)), parameters)
    if zero["stage"] == 2:  # compiled kernels assume that each parameter starts at 16 bytes
        zero.setdefault("parameter_alignment", True)
    return config | {
        "zero_optimization": zero,
        "bf16": {"enabled": bf16},
        # DeepSpeed's default sums in bf16, where the mean of 512 ones is 0.5.
        "data_types": {"grad_accum_dtype": "fp32"},
        "gradient_clipping": clip,
        # The loop decides where an update ends, and scales the loss itself.
        "managed_gradient_accumulation": False,
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": 1,
    }
