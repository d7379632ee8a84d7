"""What the planner knows of GPUs."""

from typing import Literal, NamedTuple

CardName = Literal["a6000", "4090", "l40s", "h100", "a100", "h200"]


class Card(NamedTuple):
    gigabytes: int
    teraflops: float
    """Dense bf16, from the maker's data sheet."""
    link_gigabytes: float
    """Between two cards, each second: PCIe 4, unless the card is usually sold with NVLink."""
    has_fp8: bool


CARDS: dict[CardName, Card] = {
    "a6000": Card(48, 155, 10, False),
    "4090": Card(24, 165, 10, True),
    "l40s": Card(48, 362, 10, True),
    "h100": Card(80, 989, 200, True),
    "a100": Card(80, 312, 100, False),
    "h200": Card(141, 989, 200, True),
}
CPU = Card(0, 0.2, 2, False)


def nearest_card(gigabytes: float) -> CardName:
    return min(CARDS, key=lambda name: abs(CARDS[name].gigabytes - gigabytes))
