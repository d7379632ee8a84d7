"""A run that runs out of memory goes on with a leaner plan, and learns the same."""

import subprocess
import sys
import weakref
from pathlib import Path

import pytest
import torch

import llmmt
from llmmt.runtime.launch import free_port
from llmmt.runtime.manifest import Manifest
from llmmt.train.engines.single import SingleDeviceEngine
from llmmt.train.planning.plan import Plan
from llmmt.train.worker import Worker
from tests.train.launching import options, two_ranks
from tests.train.reference import flat, load, relative_error


def assert_learnt_the_same(job, unbroken):
    start = flat(load(job["model"]))
    assert relative_error(flat(load(job["out"])) - start, flat(load(unbroken)) - start) < 1e-3


@pytest.fixture
def job(job):
    return job | {"learning_rate": 1e-3}


@pytest.fixture
def fails_on(monkeypatch):
    """Run out of memory after a backward pass of `rows` or more, so that gradients are left."""

    def arrange(rows):
        loss, backward, heights = SingleDeviceEngine.loss, SingleDeviceEngine.backward, []

        def measuring(engine, batch):
            heights.append(len(batch["ids"]))
            return loss(engine, batch)

        def failing(*arguments, **named):
            backward(*arguments, **named)
            if heights[-1] >= rows and len(heights) > 2:
                raise torch.OutOfMemoryError("CUDA out of memory")

        monkeypatch.setattr(SingleDeviceEngine, "loss", measuring)
        monkeypatch.setattr(SingleDeviceEngine, "backward", failing)

    return arrange


def test_one_device_repeats_the_update_with_a_leaner_plan(job, unbroken, fails_on, capsys):
    fails_on(rows=4)
    results = llmmt.pretrain(**job).results
    assert "ran out of memory. Going on with a leaner plan" in capsys.readouterr().err
    assert results["details"]["plan"]["micro_batch"] < 4
    assert_learnt_the_same(job, unbroken)


def test_a_failed_updates_tensors_are_freed_before_the_next_plan_is_tried(
    job, at_update, monkeypatch
):
    replan, tensors, alive = Worker.replan, [], []

    def fail(_):
        activations = torch.ones(1)
        tensors.append(weakref.ref(activations))
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Worker, "replan", lambda *x: alive.append(tensors[0]()) or replan(*x))
    at_update(2, fail)
    llmmt.pretrain(**job)
    assert alive == [None]


def test_with_no_leaner_plan_left_the_remedies_are_named(job, fails_on):
    fails_on(rows=1)
    with pytest.raises(llmmt.LlmmtError, match="no other job is using it"):
        llmmt.pretrain(**job)


def test_a_users_script_is_not_restarted_but_its_next_run_is_leaner(job, at_update, monkeypatch):
    def fail(_):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")

    monkeypatch.setattr(Worker, "replan", lambda *_: False)
    at_update(1, fail)
    with pytest.raises(llmmt.LlmmtError, match="will go on with a leaner plan") as raised:
        llmmt.pretrain(**job)
    assert Plan(**llmmt.pretrain(**job).results["details"]["plan"]).summary in str(raised.value)


@pytest.mark.parametrize("launcher", ["deepspeed", "torchrun"])
def test_all_ranks_restart_when_one_runs_out_while_the_other_waits(launcher, job, unbroken):
    start = two_ranks("pretrain")[:-1]
    if launcher == "torchrun":
        start = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
        start += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = Path(__file__).with_name("short_of_memory.py")
    words = [*start, script, *options(job)]
    run = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]
    assert "Rank 1 ran out of memory" in run.stderr
    assert "Resuming from update 2" in run.stderr
    plan = Manifest.read(job["out"] / "manifest.json").results["details"]["plan"]
    assert plan["micro_batch"] == 1
    assert_learnt_the_same(job, unbroken)


def test_a_model_that_does_not_load_gets_a_message(job, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 352.00 MiB")

    monkeypatch.setattr("llmmt.models.loading.load_causal_lm", fail)
    with pytest.raises(llmmt.LlmmtError, match="If the model itself is too large"):
        llmmt.pretrain(**job)
