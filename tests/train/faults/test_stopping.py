"""SIGTERM and Ctrl-C save first, and the message promises no more than will happen."""

import os
import signal
import subprocess
import time

import pytest

import llmmt
from llmmt.train import stopping
from llmmt.train.engines.single import SingleDeviceEngine
from llmmt.train.saving.folders import steps_in
from llmmt.train.status import TrainingStatus
from tests.train.faults.runs import weights
from tests.train.launching import options, two_ranks


@pytest.mark.parametrize(("passes", "message"), [(7, "saved at update 2"), (1, "before update 1")])
def test_a_long_update_is_given_up_and_made_again_on_resuming(
    passes, message, job, monkeypatch, tmp_path
):
    job |= {"micro_batch": 1, "batch_size": 3, "save_every": None}
    llmmt.pretrain(**job | {"out": tmp_path / "unbroken"})
    backward, calls = SingleDeviceEngine.backward, iter(range(1, 10**6))

    def signalling(*arguments, **named):
        if next(calls) == passes:
            os.kill(os.getpid(), signal.SIGTERM)
        return backward(*arguments, **named)

    monkeypatch.setattr(stopping, "_LONG_UPDATE_SECONDS", 0)
    monkeypatch.setattr(SingleDeviceEngine, "backward", signalling)
    with pytest.raises(llmmt.LlmmtError, match=message):
        llmmt.pretrain(**job)
    assert next(calls) == passes + 1
    llmmt.pretrain(**job)
    assert weights(job["out"]) == weights(tmp_path / "unbroken")


def test_ctrl_c_under_deepspeed_saves_and_says_what_the_launcher_does(job, tmp_path):
    job |= {"max_steps": 10**6, "save_every": 10**6}
    words, work = two_ranks("pretrain") + options(job), tmp_path / "out.partial"
    with subprocess.Popen(
        words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        while not ((status := TrainingStatus.read(work)) and status.step):
            assert process.poll() is None, process.stderr.read()[-3000:]
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        errors = process.communicate(timeout=120)[1]
    assert errors.count("it kills the job in 30 s") == 1
    (step,) = steps_in(work / "checkpoints")
    assert f"saved at update {step}." in errors
