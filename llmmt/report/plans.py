"""The output of `llmmt plan`: the chosen plan, and its estimated memory, disk and time."""

from pydantic import BaseModel

from llmmt.report.layout import duration, size_in_bytes
from llmmt.train.planning.plan import Measurement


class Forecast(BaseModel):
    """Sizes are in bytes, and times in seconds."""

    choice: str
    micro_batch: int
    recompute: int
    offload: bool
    parameters: int
    trained_parameters: int
    memory: dict[str, float]
    reused: float = 0
    """What `memory` counts twice, because its uses are never held at the same time."""
    peak: float
    available: float
    host_memory: float
    disk: float
    exchanged: float
    seconds: float
    """For one update."""
    tokens_an_update: int
    updates: int | None
    measured: Measurement | None

    def __str__(self) -> str:
        exact = {
            "plan": self.choice,
            "parameters": f"{self.parameters:,}, of which {self.trained_parameters:,} are trained",
        }
        estimates = {
            "memory per device": f"{size_in_bytes(self.peak)} of {size_in_bytes(self.available)}"
        }
        estimates |= {f"  {use}": size_in_bytes(size) for use, size in self.memory.items() if size}
        if self.reused:
            estimates["  less, used in turn"] = size_in_bytes(self.reused)
        if self.host_memory:
            estimates["host memory per node"] = size_in_bytes(self.host_memory)
        if self.exchanged:
            estimates["traffic between devices"] = (
                f"each sends {size_in_bytes(self.exchanged)} per update"
            )
        estimates |= {"peak disk use": size_in_bytes(self.disk), **self._times(self.seconds)}
        parts = [_lines(exact), "Estimated from the model's shape:\n" + _lines(estimates)]
        if self.measured:
            found = {"memory per device": size_in_bytes(self.measured.peak)}
            parts.append("Measured:\n" + _lines(found | self._times(self.measured.seconds)))
        return "\n\n".join(parts)

    def _times(self, seconds: float) -> dict[str, str]:
        rate = self.tokens_an_update / seconds
        times = {"time per update": f"{duration(seconds)} ({rate:,.0f} tokens/s)"}
        if self.updates:
            times[f"time for {self.updates:,} updates"] = duration(seconds * self.updates)
        return times


def _lines(rows: dict[str, str]) -> str:
    return "\n".join(f"  {name:<27} {value}" for name, value in rows.items())
