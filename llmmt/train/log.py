"""What a run shows: a progress bar, a line for each evaluation, and TensorBoard's files."""

from pathlib import Path

from llmmt.runtime.progress import progress, say


class Log:
    """With no folder, as on every rank but the main one, it writes no files."""

    def __init__(self, title: str, folder: Path | None, step: int, total: int) -> None:
        self._title, self._total = title, total
        self._bar = progress(title, total, "updates", initial=step, smoothing=0.05)
        self._board = None
        if folder:
            from torch.utils.tensorboard import SummaryWriter

            # Hides what a killed run logged after its last checkpoint.
            self._board = SummaryWriter(folder, purge_step=step + 1)

    def update(self, step: int, figures: dict[str, float]) -> None:
        shown = f"loss {figures['loss']:.3f}, {figures['tokens_per_second']:,.0f} tokens/s"
        self._bar.set_postfix_str(shown, refresh=False)
        self._bar.update()
        self._write("train", step, figures)

    def evaluation(self, step: int, figures: dict[str, float], samples: str = "") -> None:
        shown = ", ".join(f"{name.replace('_', ' ')} {x:.4g}" for name, x in figures.items())
        say(f"{self._title}: update {step:,} of {self._total:,}: {shown}")
        self._write("dev", step, figures)
        if self._board and samples:
            # Indented, so that TensorBoard shows users' text as text and not as Markdown.
            self._board.add_text("dev/samples", "    " + samples.replace("\n", "\n    "), step)

    def close(self) -> None:
        self._bar.close()
        if self._board:
            self._board.close()

    def _write(self, group: str, step: int, figures: dict[str, float]) -> None:
        if self._board:
            for name, value in figures.items():
                self._board.add_scalar(f"{group}/{name}", value, step)
