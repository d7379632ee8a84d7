"""Weights & Biases and MLflow, through accelerate's trackers. They get no corpus text."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import read_json, write_json
from llmmt.runtime.outputs import Draft
from llmmt.runtime.progress import say

_PROJECT = "llmmt"


def check_installed(names: Sequence[str]) -> None:
    for name in names:
        if not find_spec(name):
            raise LlmmtError(f"--trackers {name} needs its package: pip install {name}")


class TrackingServices:
    """A service that cannot start is an error. One that fails later never ends the run."""

    def __init__(self, names: Sequence[str], draft: Draft) -> None:
        check_installed(names)
        self._trackers: dict[str, Any] = {}
        self._failing: set[str] = set()
        self._opened = ExitStack()
        record = draft.work / "trackers.json"
        run_ids = read_json(record)  # so that a resumed run continues its curves
        for name in dict.fromkeys(names):
            try:
                self._opened.enter_context(_accelerate_state())
                self._trackers[name], run_ids[name] = _start(name, run_ids.get(name), draft)
            except Exception as error:  # each service has errors of its own
                self.close()
                raise LlmmtError(
                    f"{name} could not start a run ({error}). Check its login and its "
                    f"{name.upper()}_* variables, or leave it out of --trackers."
                ) from None
            write_json(record, run_ids)

    def log(self, values: dict[str, float], step: int) -> None:
        for name in self._trackers:
            # W&B would drop a step lower than its last, as after going back to a checkpoint.
            arguments = (values | {"update": step},) if name == "wandb" else (values, step)
            self._call(name, "log", *arguments)

    def close(self) -> None:
        for name in self._trackers:
            self._call(name, "finish")
        self._opened.close()

    def _call(self, name: str, method: str, *arguments: Any) -> None:
        try:
            getattr(self._trackers[name], method)(*arguments)
        except Exception as error:
            if name not in self._failing:
                say(f"{name} is missing some metrics ({error}). TensorBoard's files have them all.")
            self._failing.add(name)


@contextmanager
def _accelerate_state() -> Iterator[None]:
    """The trackers' logger demands this global, which must not outlast them in a user's script."""
    import torch
    from accelerate import PartialState

    is_ours, threads = not PartialState._shared_state, torch.get_num_threads()
    PartialState(cpu=True)  # for a GPU, it would set up devices
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        if is_ours:
            PartialState._reset_state()


def _start(name: str, run_id: str | None, draft: Draft) -> tuple[Any, str]:
    from accelerate.tracking import MLflowTracker, WandBTracker

    settings, title = draft.manifest.settings, str(draft.manifest.settings["out"])
    if name == "wandb":
        run_id = run_id or os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex
        options = {"name": os.environ.get("WANDB_NAME", title), "id": run_id, "resume": "allow"}
        # Its capture of the console would upload users' text with the log.
        options |= {"config": settings, "settings": {"console": "off"}}  # type: ignore[dict-item]
        tracker = WandBTracker(os.environ.get("WANDB_PROJECT", _PROJECT), **options)
        tracker.start()
        tracker.run.define_metric("*", step_metric="update")
        return tracker, run_id
    os.environ.setdefault("MLFLOW_ENABLE_ASYNC_LOGGING", "true")  # or a slow server stalls updates
    tracker = MLflowTracker(_PROJECT, run_id=run_id, run_name=title)
    tracker.start()
    if not run_id:  # MLflow refuses a second value for a parameter
        tracker.store_init_configuration(settings)
    return tracker, tracker.active_run.info.run_id
