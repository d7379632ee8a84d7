"""What the planner knows of GPUs. Rates are dense TFLOP/s, from the maker's data sheets."""

import re
from typing import Literal, NamedTuple

CardName = Literal["a6000", "4090", "l40s", "h100", "a100", "h200", "3090", "l4", "v100", "t4"]


class Card(NamedTuple):
    gigabytes: int
    bf16_teraflops: float | None
    """With sums in fp32. None for a card without bf16."""
    fp32_teraflops: float
    """Without tensor cores, as PyTorch computes fp32 by default."""
    link_gigabytes: float
    """The all-reduce bus bandwidth to assume, in GB/s: NVLink's if the card usually has it."""
    has_fp8: bool


# Of two cards with equal memory, the first stands for an unknown one.
CARDS: dict[CardName, Card] = {
    "a6000": Card(48, 155, 38.7, 10, False),
    "4090": Card(24, 165, 82.6, 10, True),
    "l40s": Card(48, 362, 91.6, 10, True),
    "h100": Card(80, 989, 67, 200, True),
    "a100": Card(80, 312, 19.5, 100, False),
    "h200": Card(141, 989, 67, 200, True),
    "3090": Card(24, 71, 35.6, 10, False),
    "l4": Card(24, 121, 30.3, 10, True),
    "v100": Card(32, None, 14, 10, False),
    "t4": Card(16, None, 8.1, 5, False),
}
CPU = Card(0, None, 0.2, 2, False)


def nearest_card(gigabytes: float, has_bf16: bool = True) -> CardName:
    alike = [name for name, card in CARDS.items() if bool(card.bf16_teraflops) == has_bf16]
    return min(alike, key=lambda name: abs(CARDS[name].gigabytes - gigabytes))


def identify_card(device_name: str, gigabytes: float, capability: tuple[int, int]) -> Card:
    """The card that CUDA names so, or else the one most like it."""
    words = re.findall(r"[a-z0-9]+", device_name.lower())
    known = [name for name in CARDS if name in words]
    name = known[0] if known else nearest_card(gigabytes, has_bf16=capability >= (8, 0))
    return CARDS[name]._replace(has_fp8=capability >= (8, 9))
