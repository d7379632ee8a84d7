"""The figures that an alignment loss sums for the log, such as the margin and the KL."""

from collections.abc import Callable

from llmmt.models.alignment.losses import AlignmentLoss
from llmmt.runtime.distributed import ProcessGroup


def summed_figures(
    objective: AlignmentLoss, group: ProcessGroup, count: int
) -> Callable[[], dict[str, float]]:
    """Start the sums anew. The function returned divides all ranks' sums by `count`."""
    objective.sums.clear()

    def means() -> dict[str, float]:
        everyone = group.gather({name: float(total) for name, total in objective.sums.items()})
        return {name: sum(sums[name] for sums in everyone) / count for name in everyone[0]}

    return means
