"""Speculative decoding with no second model: an output that repeats itself drafts its next tokens.

A step with few rows takes a CPU almost as long as one with none, and a batch ends on its longest
outputs, which are often loops. A draft is kept only as far as the search would have written it.
"""

MOST_ROWS = 32
"""With more outputs running, a wrong draft costs more than a right one saves."""
_MATCHES = (16, 8, 4)


def draft(output: list[int]) -> list[int]:
    """What followed the output's last tokens the time before. A longer match drafts more."""
    text = "".join(map(chr, output))  # for `rfind`
    for length in _MATCHES:
        if len(text) > length and (at := text.rfind(text[-length:], 0, -1)) >= 0:
            return (output[at + length :] * length)[:length]
    return []
