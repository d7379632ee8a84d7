"""Running unbabel-comet in a subprocess, as its pinned dependencies conflict with llmmt's."""

import json
import os
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from llmmt.metrics.comet.cache import Segment, SegmentScore
from llmmt.metrics.comet.folder import CometFolder
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.hub import hub_timed_out
from llmmt.runtime.iteration import batched
from llmmt.runtime.ranks import Ranks

_WORKER = Path(__file__).with_name("unbabel_worker.py")
_CHECKOUT_PYTHON = Path(__file__).parents[3] / ".venv-comet" / "bin" / "python"
_ASK_VERSION = "from importlib.metadata import version; print(version('unbabel-comet'))"
_SENT_AT_ONCE = 1024


def comet_python() -> Path:
    return Path(os.environ.get("LLMMT_COMET_PYTHON") or _CHECKOUT_PYTHON).expanduser()


class UnbabelComet:
    def __init__(self, folder: CometFolder, half: bool) -> None:
        self._folder, self.half = folder, half
        self._python = comet_python()
        folder.hparams  # noqa: B018  # parsed safely first: upstream's YAML loader is looser
        try:
            asked = [str(self._python), "-I", "-c", _ASK_VERSION]
            self.version = subprocess.check_output(asked, text=True, stderr=subprocess.PIPE).strip()
        except (OSError, subprocess.CalledProcessError):
            raise LlmmtError(
                f"{folder.name} is to be run by unbabel-comet, and {self._python} does not have "
                "it. Run `make comet`, or set LLMMT_COMET_PYTHON to a Python that has."
            ) from None

    def score(
        self, segments: Sequence[Segment], advance: Callable[[float], object] = lambda share: None
    ) -> list[SegmentScore]:
        scores = []
        for part in batched(segments, _SENT_AT_ONCE):
            scores += [SegmentScore(*row) for row in self._ask(part)]
            advance(len(part) / len(segments))
        return scores

    @cached_property
    def _worker(self) -> "subprocess.Popen[bytes]":
        checkpoint = self._folder.checkpoint.absolute()
        offline = {"HF_HUB_OFFLINE": "1"} if hub_timed_out.is_set() else {}
        precision = "fp16" if self.half else "fp32"
        local_rank = str(Ranks.from_environment().local_rank)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        worker = subprocess.Popen(
            [self._python, "-I", _WORKER, checkpoint, precision, local_rank],
            env=os.environ | {"TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"} | offline,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        weakref.finalize(self, _stop, worker, self._log)
        return worker

    def _ask(self, segments: Sequence[Segment]) -> Any:
        requests, answers = self._worker.stdin, self._worker.stdout
        assert requests
        assert answers
        rows = [segment.texts(segment.reference is not None) for segment in segments]
        try:
            requests.write(json.dumps(rows).encode() + b"\n")
            requests.flush()
            return json.loads(answers.readline())
        except (BrokenPipeError, ValueError):
            status = self._worker.wait()
            self._log.seek(0)
            last_words = "\n".join(self._log.read().decode(errors="replace").splitlines()[-8:])
            raise LlmmtError(
                f"unbabel-comet stopped with status {status} on {self._folder.name}:\n{last_words}"
            ) from None


def _stop(worker: "subprocess.Popen[bytes]", log: Any) -> None:
    worker.kill()
    worker.communicate()
    log.close()
