"""A training job's workload, the plan chosen for it, and what a trial run measured."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel


class Measurement(BaseModel):
    peak: float
    seconds: float


_FRAGMENTATION = 1.03


@dataclass(frozen=True)
class Workload:
    batch_size: int
    length: int
    """The tokens to allow for one row or pair."""
    longest: int = 0
    has_fixed_rows: bool = False


class Plan(BaseModel):
    devices: str
    micro_batch: int
    passes: int
    """On each device, in one update."""
    recompute: int
    blocks: int
    offload: bool
    compile: bool
    zero_config: dict[str, Any] | None
    """None for plain PyTorch."""
    memory: dict[str, float]
    """Bytes on each device, by use."""
    available: float
    host_memory: float
    exchanged: float
    """Bytes that each device sends in one update."""
    seconds: float
    """For one update."""

    @property
    def peak(self) -> float:
        return sum(self.memory.values()) * _FRAGMENTATION

    @property
    def zero_stage(self) -> int:
        return self.zero_config["zero_optimization"]["stage"] if self.zero_config else 0

    @property
    def summary(self) -> str:
        parts = [
            self.devices,
            self.zero_stage and f"ZeRO-{self.zero_stage}",
            f"{self.passes} x {self.micro_batch} on each device in an update",
            self.recompute and f"{self.recompute} of {self.blocks} blocks recomputed",
            self.offload and "optimizer offloaded",
            self.compile and "compiled",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))
