"""What a run reports: a progress bar, a line for each evaluation, metrics and a progress file."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from statistics import fmean, median

from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import progress, say
from llmmt.train.status import TrainingStatus
from llmmt.train.trackers.services import TrackingServices
from llmmt.train.trackers.tensorboard import EventFile

_RECENT_UPDATES = 20
_STATUS_SECONDS = 5


class Log:
    """Only the main rank has one."""

    def __init__(
        self,
        draft: Draft,
        trackers: Sequence[str],
        step: int,
        total: int,
        saved_step: Callable[[], int],
    ) -> None:
        self._title, self._work, self._saved_step = draft.manifest.stage, draft.work, saved_step
        with ExitStack() as stack:
            self._services = stack.enter_context(closing(TrackingServices(trackers, draft)))
            self._events = stack.enter_context(
                closing(EventFile(draft.path / "logs", first_step=step + 1 if step else 0))
            )
            bar = progress(self._title, total, "updates", initial=step, smoothing=0.05)
            self._bar = stack.enter_context(bar)
            self._opened = stack.pop_all()
        earlier = TrainingStatus.read(draft.work) if step else None
        dev_loss = earlier.dev_loss if earlier else None
        self._status = TrainingStatus(step=step, total=total, saved_step=step, dev_loss=dev_loss)
        self._recent: deque[dict[str, float]] = deque(maxlen=_RECENT_UPDATES)
        self._first_update: tuple[int, float] | None = None
        self._write_status()

    def update(self, step: int, figures: dict[str, float]) -> None:
        shown = f"loss {figures['loss']:.3f}, {figures['tokens_per_second']:,.0f} tokens/s"
        if "reward" in figures:
            shown = f"reward {figures['reward']:.3f}, {shown}"
        self._bar.set_postfix_str(shown, refresh=False)
        self._bar.update()
        self._send("train", step, figures)
        self._status.step = step
        self._recent.append(figures)
        # Timed from the end of the first update, which also compiles.
        first, since = self._first_update = self._first_update or (step, time.monotonic())
        if step > first:
            each = (time.monotonic() - since) / (step - first)
            self._status.seconds_left = each * (self._status.total - step)
        if time.time() - self._status.written > _STATUS_SECONDS:
            self._write_status()

    def evaluation(self, step: int, figures: dict[str, float], samples: str = "") -> None:
        shown = ", ".join(f"{name.replace('_', ' ')} {x:.4g}" for name, x in figures.items())
        say(f"{self._title}: update {step:,} of {self._status.total:,}: {shown}")
        self._send("dev", step, figures)
        if samples:
            self._events.log_text("dev/samples", samples, step)
        self._status.dev_loss = figures.get("dev_loss")
        self._write_status()

    def close(self) -> None:
        self._write_status()
        self._opened.close()

    def _send(self, group: str, step: int, figures: dict[str, float]) -> None:
        values = {f"{group}/{name}": value for name, value in figures.items()}
        self._events.log(values, step)
        self._services.log(values, step)

    def _write_status(self) -> None:
        status = self._status
        status.saved_step = self._saved_step()
        if self._recent:
            status.loss = fmean(figures["loss"] for figures in self._recent)
            status.tokens_per_second = median(x["tokens_per_second"] for x in self._recent)
        status.write(self._work)
