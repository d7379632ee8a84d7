"""A reward function, named as llmmt.metrics.rewards.concise:chrf, that is hard to game by length.

chrF weights recall above precision, so a model that is rewarded by it alone learns to pad.
"""

import math

from sacrebleu.metrics import CHRF

_CHRF = CHRF(word_order=2)


def chrf(outputs: list[str], references: list[str]) -> list[float]:
    """chrF++ over 100, lowered for an output that has more characters than its reference."""
    return [
        _CHRF.sentence_score(output, [reference]).score
        / 100
        * math.sqrt(min(1, len(reference) / len(output)))
        for output, reference in zip(outputs, references, strict=True)
    ]
