"""What an alignment job asks of the memory plan."""

import math

from llmmt.stages.llm.align.settings import AlignMethod, SamplingSettings
from llmmt.train.batches import TOKEN_SLACK
from llmmt.train.planning.plan import Sampling, Workload


def workload(
    settings: SamplingSettings,
    method: AlignMethod,
    batch_size: int,
    prompt_tokens: float,
    target_tokens: float,
    on_gpu: bool,
    longest: int = 0,
) -> Workload:
    """The tokens are means. `longest` is the most that a prompt takes with one output."""
    is_grpo = method == "grpo"
    outputs = settings.samples if is_grpo else 2
    sampling = Sampling(
        settings.samples,
        math.ceil(prompt_tokens),
        math.ceil(target_tokens),
        longest,
        every_update=is_grpo,
        keeps_reference=is_grpo and bool(settings.beta),
        reward_bytes=settings.reward_bytes(on_gpu),
    )
    length = math.ceil(TOKEN_SLACK * (prompt_tokens + outputs * target_tokens))
    # GRPO's samples can go into different micro-batches, but a triple's two outputs cannot.
    return Workload(batch_size, length, longest * (1 if is_grpo else 2), sampling=sampling)
