"""The model, rows and pairs that every set-up of benchmarks/training.py is given."""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import torch
from shapes import CAUSAL_SHAPES
from texts import pretraining_pairs, sft_pairs, sides
from timing import do_without_onednn

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.models.folders import ModelFolder
from llmmt.models.lora import Lora
from llmmt.models.onednn import linear
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.stages.doctor.random_models import save_causal_lm
from llmmt.stages.llm.model import size_of

# With fp32 master weights and moments, stock ZeRO-2 peaks at about this for each parameter.
STOCK_ZERO_BYTES = 22


class Facts(NamedTuple):
    model: Path
    device: str
    has_fp8: bool
    lean_peers: bool
    """Whether the peers fit only with their optimizer state in bf16."""
    flops_a_second: float
    flops_a_token: dict[str, float]


def prepare(options: argparse.Namespace, work: Path) -> Facts:
    if options.no_onednn:
        do_without_onednn()
    device = default_device()
    on_gpu, dtype = device.type == "cuda", compute_dtype(options.precision, device)
    # Twice the tokens that the run takes, at about 40 a pair, and enough to learn a BPE from.
    count = max(5000, options.updates * options.rows * options.length // 20)
    pairs, tuning = pretraining_pairs(options.data, count), sft_pairs(options.data)
    for name, part in {"train": pairs, "sft": tuning, "dev": pairs[:2]}.items():
        write_pairs(work / f"{name}.tsv", part)
    if options.model:
        model = ModelFolder(options.model).weights[0].parent
    else:
        with device:
            shape = CAUSAL_SHAPES[options.shape]
            model = save_causal_lm(work / "model", sides(pairs + tuning), shape, dtype)
    for name in ("train", "dev"):
        packing = {"langs": "en-ja", "tokenizer": model, "length": options.length}
        llmmt.pack(work / f"{name}.tsv", out=work / name, **packing)

    whole, adapted = (size_of(ModelFolder(str(model)), x) for x in (None, Lora(16, 32, 0)))
    memory = torch.cuda.get_device_properties(device).total_memory if on_gpu else float("inf")
    return Facts(
        model,
        device=torch.cuda.get_device_name(device) if on_gpu else "CPU",
        has_fp8=on_gpu and torch.cuda.get_device_capability(device) >= (8, 9),
        lean_peers=STOCK_ZERO_BYTES * whole.parameters / options.ranks > 0.9 * memory,
        flops_a_second=product_rate(device, dtype) * (options.ranks if on_gpu else 1),
        flops_a_token={
            "pretrain": whole.flops(options.length),
            "lora": adapted.flops(100),
            "full": whole.flops(100),
        },
    )


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """The device's sustained floating-point operations a second, on large matrices."""
    size, timed = (8192, 200) if device.type == "cuda" else (1536, 20)
    matrix = torch.randn(size, size, device=device).to(dtype)
    for repeats in (5, timed):
        started = time.perf_counter()
        for _ in range(repeats):
            product = linear(matrix, matrix)
        product.sum().item()
    return repeats * 2 * size**3 / (time.perf_counter() - started)
