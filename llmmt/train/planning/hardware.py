"""The devices that a job runs on, or would."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch

from llmmt.runtime.compilers import compile_problem
from llmmt.runtime.devices import available_host_memory, default_device
from llmmt.runtime.distributed import ProcessGroup
from llmmt.train.planning.bandwidth import measured_bandwidth
from llmmt.train.planning.cards import CARDS, CPU, Card, CardName, identify_card, nearest_card

GIB = 2**30
USABLE = 0.97
"""The share of a card's nominal memory that the driver and the CUDA context leave."""


@dataclass(frozen=True)
class Hardware:
    name: str
    count: int
    memory: float
    """Bytes that tensors may take on each device."""
    card: Card
    launched: bool
    nodes: int = 1
    host_memory: float = math.inf
    """Bytes free on each node. Infinite for a machine that is only described."""
    measured_bandwidth: float | None = None
    """Of an all-reduce among these devices, in bytes a second."""
    compile_problem: str | None = None
    """Why blocks cannot be compiled here."""

    @property
    def is_gpu(self) -> bool:
        return self.card != CPU

    @property
    def device_type(self) -> str:
        return "cuda" if self.is_gpu else "cpu"

    @property
    def bandwidth(self) -> float:
        return self.measured_bandwidth or self.card.link_gigabytes * 1e9

    def times(self, count: int) -> Self:
        """At least `count` of these devices."""
        if count <= self.count:
            return self
        is_here = self.host_memory < math.inf and self.nodes == 1
        measured = measured_bandwidth(self.device_type, count) if is_here else None
        return replace(self, count=count, launched=True, measured_bandwidth=measured)

    @classmethod
    def described(cls, count: int, gigabytes: float | None, card: CardName | None) -> Self:
        name = card or nearest_card(gigabytes or 48)
        memory = (gigabytes or CARDS[name].gigabytes) * USABLE * GIB
        return cls(name, count, memory, CARDS[name], launched=count > 1)

    @classmethod
    def at_hand(cls, group: ProcessGroup) -> Self:
        """This machine's devices, before the model is loaded. All ranks get the least of each."""
        device, host_memory = default_device(), available_host_memory()
        nodes = math.ceil(group.size / group.local_size)
        if device.type == "cuda":
            name = torch.cuda.get_device_name(device)
            torch.cuda.empty_cache()  # an earlier stage of a recipe may have run here
            torch.cuda.reset_peak_memory_stats(device)
            free, total = torch.cuda.mem_get_info(device)
            allowed = total * torch.cuda.get_per_process_memory_fraction(device)
            memory = min(free - GIB / 2, allowed)  # NCCL and cuBLAS allocate later
            card = identify_card(name, total / GIB, torch.cuda.get_device_capability(device))
        else:
            name, memory, card = "CPU", host_memory / group.local_size, CPU
        on_one_node = group.size > 1 and nodes == 1
        measured = measured_bandwidth(device.type, group.size) if on_one_node else None
        problem = compile_problem("cuda") if device.type == "cuda" else None
        everyone = group.gather(
            cls(
                name,
                group.size,
                memory,
                card,
                group.launched,
                nodes,
                host_memory,
                measured,
                problem,
            )
        )
        return replace(
            min(everyone, key=lambda rank: rank.memory),
            host_memory=min(rank.host_memory for rank in everyone),
            compile_problem=max(rank.compile_problem or "" for rank in everyone) or None,
        )
