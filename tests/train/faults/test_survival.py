"""A run that is killed, or meets a fault, loses nothing and ends with the same weights."""

import errno
import os
import random
import signal
import subprocess
import time

import psutil
import pytest
import torch
from safetensors.torch import save_file

import llmmt
from llmmt.train.saving import shards, writer
from llmmt.train.saving.folders import steps_in
from llmmt.train.worker import Worker
from tests.train.faults.runs import weights
from tests.train.launching import one_device, options, two_ranks
from tests.train.reference import flat, load, relative_error


def family(process):
    parent = psutil.Process(process.pid)
    return [*parent.children(recursive=True), parent]


def start_and_wait(words, out, step, mid_save=False):
    """Start a run, and return once it has a checkpoint of `step` or later."""
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    folder = out.with_name(f"{out.name}.partial") / "checkpoints"
    while max(steps_in(folder), default=0) < step:
        assert process.poll() is None, process.stderr.read()[-3000:]
        time.sleep(0.002)
    members = family(process)
    while mid_save:
        assert process.poll() is None
        if (folder / "unfinished").exists():
            for member in members:
                member.suspend()
            mid_save = not (folder / "unfinished").exists()
            for member in members if mid_save else ():
                member.resume()
    return process, members


@pytest.mark.parametrize(
    ("stage", "launcher"), [("pretrain", one_device), ("sft", one_device), ("pretrain", two_ranks)]
)
def test_killed_runs_end_with_the_same_weights(
    stage, launcher, dropout_neox, packed, uneven_file, corpus_file, tmp_path
):
    job = {"model": dropout_neox, "batch_size": 2, "micro_batch": 1, "learning_rate": 0.01}
    job |= {"max_steps": 60, "eval_every": 3, "precision": "bf16"}
    data = ["--data", str(packed)]  # five updates an epoch
    if stage == "sft":
        data = [str(uneven_file), "--langs", "en-ja", "--dev", str(corpus_file)]
        job |= {"overlap": "count", "batch_size": 4, "eval_every": 10, "max_length": 100}

    def words(name, **more):
        return [*launcher(stage), *data, *options(job | {"out": tmp_path / name} | more)]

    subprocess.run(words("unbroken"), check=True, capture_output=True)
    rng = random.Random(stage)
    for step, mid_save in ((rng.randint(5, 8), False), (rng.randint(25, 35), True)):
        process, members = start_and_wait(
            words("out", save_every=1), tmp_path / "out", step, mid_save
        )
        for member in members:
            member.kill()
        process.communicate()
        psutil.wait_procs(members, timeout=5)
        assert not (tmp_path / "out").exists()
    resumed = subprocess.run(words("out"), check=True, capture_output=True, text=True)
    assert "Resuming from update" in resumed.stderr
    assert weights(tmp_path / "out") == weights(tmp_path / "unbroken")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "unbroken"]


@pytest.fixture
def stopped(job, unbroken, at_update, tmp_path):
    """The folder of checkpoints, after SIGTERM during update 5."""
    at_update(5, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(llmmt.LlmmtError, match="saved at update 5"):
        llmmt.pretrain(**job)
    return tmp_path / "out.partial/checkpoints"


def test_sigterm_saves_first_and_old_checkpoints_are_pruned(stopped, job, unbroken):
    assert steps_in(stopped) == [4, 5]
    llmmt.pretrain(**job)
    assert weights(job["out"]) == weights(unbroken)


def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(stopped, job, unbroken, capsys):
    with (stopped / "step-5/rank-0-0.safetensors").open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"\xff")
    llmmt.pretrain(**job)
    assert "is damaged; going back to update 4" in capsys.readouterr().err
    assert weights(job["out"]) == weights(unbroken)


def test_with_no_sound_checkpoint_it_does_not_silently_start_again(stopped, job):
    for file in stopped.glob("*/rank-0-0.safetensors"):
        file.write_bytes(b"")
    with pytest.raises(llmmt.LlmmtError, match="Every checkpoint"):
        llmmt.pretrain(**job)


def test_changed_settings_or_data_are_named_and_nothing_is_lost(
    stopped, job, unbroken, tiny_neox, corpus_file, tmp_path
):
    llmmt.pack(corpus_file, langs="en-ja", tokenizer=tiny_neox, length=64, out=tmp_path / "other")
    with pytest.raises(llmmt.LlmmtError, match=r"learning_rate was 0\.01 and is now 0\.02"):
        llmmt.pretrain(**job | {"learning_rate": 0.02})
    with pytest.raises(llmmt.LlmmtError, match="the contents of data changed"):
        llmmt.pretrain(**job | {"data": tmp_path / "other"})
    assert steps_in(stopped) == [4, 5]
    with pytest.raises(llmmt.LlmmtError, match="seed was 1 and is now 2"):
        llmmt.pretrain(**job | {"out": unbroken, "seed": 2})


@pytest.mark.parametrize(("zero", "optimizer"), [("zero2", "muon"), ("zero3", "adamw")])
def test_a_run_moves_from_one_device_to_two_ranks_and_back_after_a_rank_dies(
    zero, optimizer, job, at_update, tmp_path
):
    job |= {"max_steps": 40, "learning_rate": 1e-3, "optimizer": optimizer}
    llmmt.pretrain(**job | {"out": tmp_path / "unbroken"})
    at_update(3, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(llmmt.LlmmtError, match="saved at update 3"):
        llmmt.pretrain(**job)
    words = two_ranks("pretrain") + options(job | {"deepspeed": zero})
    process, members = start_and_wait(words, job["out"], step=8)
    next(m for m in members if "--local_rank=1" in m.cmdline()).kill()
    errors = process.communicate(timeout=120)[1]
    assert process.returncode
    assert "Traceback" not in errors
    llmmt.pretrain(**job)
    start = flat(load(job["model"]))
    moved, expected = (flat(load(folder)) - start for folder in (job["out"], tmp_path / "unbroken"))
    assert relative_error(moved, expected) < 1e-3


@pytest.mark.parametrize("in_background", [False, True])
def test_a_full_disk_leaves_the_last_checkpoint(
    in_background, job, unbroken, monkeypatch, tmp_path
):
    def fill(tensors, file):
        if not (file.parent.parent / "step-2").exists():
            return save_file(tensors, file)
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(shards, "save_file", fill)
        disk.setattr(writer, "_WORTH_A_THREAD_BYTES", 1 if in_background else 2**40)
        with pytest.raises(
            llmmt.LlmmtError, match=r"No space left.*Earlier checkpoints are intact"
        ):
            llmmt.pretrain(**job)
    assert [p.name for p in (tmp_path / "out.partial/checkpoints").iterdir()] == ["step-2"]
    llmmt.pretrain(**job)
    assert weights(job["out"]) == weights(unbroken)


def test_a_loss_that_is_not_finite_is_never_saved(job, at_update, tmp_path):
    def poison(worker):
        worker.engine.optimizer.param_groups[0]["params"][1].data.fill_(float("nan"))

    at_update(4, poison)
    with pytest.raises(llmmt.LlmmtError, match="Update 4 has loss nan"):
        llmmt.pretrain(**job)
    assert steps_in(tmp_path / "out.partial/checkpoints") == [2]


def test_a_second_job_on_the_same_folder_is_turned_away(job, unbroken, at_update):
    def intrude(_):
        with pytest.raises(llmmt.LlmmtError, match="Another job is writing"):
            llmmt.pretrain(**job)

    at_update(3, intrude)
    llmmt.pretrain(**job)
    assert weights(job["out"]) == weights(unbroken)


def test_checkpoints_are_taken_by_time(job, at_update, tmp_path):
    seen = []
    at_update(4, lambda _: seen.extend(steps_in(tmp_path / "out.partial/checkpoints")))
    llmmt.pretrain(**job | {"save_every": None, "save_minutes": 1e-9})
    assert seen == [2, 3]


def test_a_stop_in_the_last_update_is_obeyed_too(job, unbroken, at_update):
    at_update(8, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(llmmt.LlmmtError, match="saved at update 8"):
        llmmt.pretrain(**job)
    llmmt.pretrain(**job)
    assert weights(job["out"]) == weights(unbroken)


def test_each_update_has_its_own_dropout(job, monkeypatch):
    seeds, learn = set(), Worker.learn

    def watched(*arguments):
        seeds.add(torch.initial_seed())
        return learn(*arguments)

    monkeypatch.setattr(Worker, "learn", watched)
    llmmt.pretrain(**job)
    assert len(seeds) == 8


def test_the_best_model_as_of_each_checkpoint_is_kept(tiny_neox, corpus_file, at_update, tmp_path):
    seen = []
    at_update(6, lambda _: seen.extend(steps_in(tmp_path / "out.partial/candidates")))
    settings = {"langs": "en-ja", "max_steps": 6, "eval_every": 1, "save_every": 2, "batch_size": 8}
    llmmt.sft(corpus_file, model=tiny_neox, method="full", out=tmp_path / "out", **settings)
    assert seen == [2, 4, 5]
