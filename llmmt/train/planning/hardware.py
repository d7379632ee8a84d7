"""The devices that a job runs on, or would."""

from dataclasses import dataclass, replace
from typing import Self

import psutil
import torch

from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.runtime.distributed import ProcessGroup
from llmmt.train.planning.cards import CARDS, CPU, Card, CardName, nearest_card

GIB = 2**30
_USABLE = 0.97  # of a card's nominal memory: the driver and the CUDA context take the rest


@dataclass(frozen=True)
class Hardware:
    name: str
    count: int
    memory: float
    """Bytes that tensors may take on each device."""
    card: Card
    launched: bool
    has_bf16: bool = True

    @property
    def is_gpu(self) -> bool:
        return self.card != CPU

    def times(self, count: int) -> Self:
        """At least `count` of these devices."""
        return replace(self, count=count, launched=True) if count > self.count else self

    @classmethod
    def described(cls, count: int, gigabytes: float | None, card: CardName | None) -> Self:
        name = card or nearest_card(gigabytes or 48)
        memory = (gigabytes or CARDS[name].gigabytes) * _USABLE * GIB
        return cls(name, count, memory, CARDS[name], launched=count > 1)

    @classmethod
    def at_hand(cls, group: ProcessGroup) -> Self:
        """Ask before loading the model. Every rank gets the same answer."""
        device = default_device()
        if device.type == "cuda":
            name = torch.cuda.get_device_name(device)
            torch.cuda.empty_cache()  # an earlier stage of a recipe may have run here
            torch.cuda.reset_peak_memory_stats(device)
            free, total = torch.cuda.mem_get_info(device)
            allowed = total * torch.cuda.get_per_process_memory_fraction(device)
            memory = min(free - GIB / 2, allowed)  # NCCL and cuBLAS allocate later
            known = next((key for key in CARDS if key in name.lower()), nearest_card(total / GIB))
            card = CARDS[known]._replace(has_fp8=torch.cuda.get_device_capability() >= (8, 9))
        else:
            name, memory, card = "CPU", psutil.virtual_memory().available / group.size, CPU
        name, memory, card = min(group.gather((name, memory, card)), key=lambda found: found[1])
        has_bf16 = compute_dtype("auto", device) == torch.bfloat16
        return cls(name, group.size, memory, card, group.launched, has_bf16)
