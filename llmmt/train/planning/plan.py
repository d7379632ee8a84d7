"""A training job's workload, the plan chosen for it, and what a trial run measured."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field


class Measurement(BaseModel):
    peak: float
    seconds: float


_FRAGMENTATION = 1.02


@dataclass(frozen=True)
class Sampling:
    """What alignment does besides training passes."""

    samples: int
    """For each source."""
    prompt: int
    output: int
    """The mean tokens of a prompt, and of a sample."""
    longest: int
    """The most tokens of a prompt with a sample."""
    every_update: bool
    """Otherwise only before training, and for the dev sample."""
    keeps_reference: bool
    reward_bytes: float


@dataclass(frozen=True)
class Workload:
    batch_size: int
    length: int
    """The tokens to allow for one row, one pair, or one source with its outputs."""
    longest: int = 0
    has_fixed_rows: bool = False
    sampling: Sampling | None = None


class Plan(BaseModel):
    devices: str
    micro_batch: int
    passes: int
    """On each device, in one update."""
    recompute: int
    """Blocks that keep only their input, and are computed again in the backward pass."""
    selective: bool = False
    """The other blocks keep only the results of matrix products and attention."""
    blocks: int
    offload: bool
    compile: bool
    keeps_fp8_weights: bool = False
    """FP8 copies of the weights are made once an update, rather than for each product."""
    zero_config: dict[str, Any] | None
    """None for plain PyTorch."""
    memory: dict[str, float]
    """Bytes on each device, by use."""
    reused: float = 0
    """The bytes of those that serve sampling and the training passes in turn."""
    available: float
    host_memory: float
    """Bytes that offloading takes on each node."""
    exchanged: float
    """Bytes that each device sends in one update."""
    seconds: float
    """For one update."""
    fallbacks: list["Plan"] = Field([], exclude=True)
    """Ever leaner plans, to try in turn if this one runs out of memory."""

    @property
    def peak(self) -> float:
        return (sum(self.memory.values()) - self.reused) * _FRAGMENTATION

    @property
    def zero_stage(self) -> int:
        return self.zero_config["zero_optimization"]["stage"] if self.zero_config else 0

    @property
    def summary(self) -> str:
        parts = [
            self.devices,
            self.zero_stage and f"ZeRO-{self.zero_stage}",
            f"micro-batch {self.micro_batch}",
            self.passes > 1 and f"{self.passes} accumulation steps",
            self.recompute and f"{self.recompute} of {self.blocks} blocks recomputed",
            self.selective and "selective recomputation",
            self.keeps_fp8_weights and "FP8 weights kept",
            self.offload and "optimizer offloaded",
            self.compile and "compiled",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))
