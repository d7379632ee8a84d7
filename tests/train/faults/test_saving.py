"""Checkpoints and models are written beside training, in shards that any other split can read."""

import os
import signal
import threading
from itertools import pairwise

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

import llmmt
from llmmt.train.engines.base import SLOTS
from llmmt.train.saving import shards, writer
from llmmt.train.saving.folders import steps_in
from llmmt.train.saving.writer import CheckpointTimer
from tests.train.faults.runs import weights

SHAPES = {"a": (3, 5), "b": (1,), "c": (4, 2)}
PARAMETERS = {name: torch.nn.Parameter(torch.empty(shape)) for name, shape in SHAPES.items()}
VALUES = {(p, slot): torch.randn(p.shape) for p in PARAMETERS.values() for slot in SLOTS}


class OneRank:
    """An engine that holds elements `first` to `last` of all parameters laid end to end."""

    def __init__(self, first, last):
        self.runs, self.written, offset = {}, {}, 0
        for p in PARAMETERS.values():
            self.runs[p] = slice(*(min(max(0, x - offset), p.numel()) for x in (first, last)))
            offset += p.numel()

    def shard(self, parameter, slot):
        return self.runs[parameter].start, VALUES[parameter, slot].flatten()[self.runs[parameter]]

    def write(self, parameter, slot, value):
        self.written[parameter, slot] = value.flatten()[self.runs[parameter]]


def ranks(cuts):
    return [OneRank(*run) for run in pairwise([0, *sorted(cuts), 24])]


def assert_loads(files, engine):
    shards.load_shards(files, engine, PARAMETERS, SLOTS)
    for key in VALUES:
        assert torch.equal(engine.written.get(key, torch.empty(0)), engine.shard(*key)[1])


CUTS = st.lists(st.integers(0, 24), max_size=4)


@given(CUTS, CUTS)
def test_any_split_loads_from_any_other(tmp_path_factory, saved_with, loaded_with):
    folder = tmp_path_factory.mktemp("shards")
    for rank, engine in enumerate(ranks(saved_with)):
        own = shards.ShardWriter(folder, rank, engine, PARAMETERS)
        own.copy_to_host(room=2**40)
        own.write(threading.Event())
    stored = [x for file in folder.iterdir() for x in load_file(file).values()]
    assert sum(x.numel() for x in stored) == 3 * 24
    for engine in ranks(loaded_with):
        assert_loads(folder.iterdir(), engine)


def test_whole_tensors_of_format_1_load_and_a_missing_one_is_named(tmp_path):
    whole = {f"{n}/{slot}": VALUES[p, slot] for n, p in PARAMETERS.items() for slot in SLOTS}
    save_file(whole, file := tmp_path / "0.safetensors")
    for engine in ranks([7, 16]):
        assert_loads([file], engine)
    del whole["c/exp_avg"]
    save_file(whole, file)
    with pytest.raises(llmmt.LlmmtError, match="does not hold c "):
        assert_loads([file], OneRank(0, 24))


@pytest.mark.parametrize("room", [10**6, 100, 0])
def test_what_host_memory_cannot_hold_is_written_at_once(room, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_FILE_BYTES", 32)
    own = shards.ShardWriter(tmp_path, 0, OneRank(0, 24), PARAMETERS)
    total = own.copy_to_host(room)
    on_disk = sum(x.nbytes for file in tmp_path.iterdir() for x in load_file(file).values())
    assert total == 288
    assert total - on_disk <= max(room, 32)
    assert bool(on_disk) == (room < total)
    own.write(threading.Event())
    assert_loads(list(tmp_path.iterdir()), OneRank(0, 24))


def test_training_goes_on_while_a_checkpoint_of_earlier_weights_is_written(
    job, unbroken, at_update, monkeypatch, tmp_path
):
    disk_is_ready, seen = threading.Event(), []

    def slow_disk(tensors, file):
        assert disk_is_ready.wait(60)
        save_file(tensors, file)

    def crash(_):
        seen.extend(steps_in(tmp_path / "out.partial/checkpoints"))
        disk_is_ready.set()
        raise llmmt.LlmmtError("crashed")

    monkeypatch.setattr(writer, "_WORTH_A_THREAD_BYTES", 1)
    monkeypatch.setattr(shards, "save_file", slow_disk)
    at_update(8, crash)
    with pytest.raises(llmmt.LlmmtError, match="crashed"):
        llmmt.pretrain(**job | {"save_every": 4})
    assert seen == []
    assert steps_in(tmp_path / "out.partial/checkpoints") == [4]
    llmmt.pretrain(**job)
    assert weights(job["out"]) == weights(unbroken)


def test_models_written_in_the_background_are_those_of_their_own_update(job, monkeypatch, tmp_path):
    from llmmt.stages.llm.model import TrainableModel

    job |= {"snapshot_every": 2, "save_every": None}
    llmmt.pretrain(**job | {"out": tmp_path / "at once"})
    training_is_over, save, wait = (
        threading.Event(),
        TrainableModel.save,
        writer.BackgroundWriter.wait,
    )
    monkeypatch.setattr(writer, "_WORTH_A_THREAD_BYTES", 1)
    monkeypatch.setattr(TrainableModel, "save", lambda *x: training_is_over.wait(60) and save(*x))
    monkeypatch.setattr(
        writer.BackgroundWriter, "wait", lambda x: training_is_over.set() or wait(x)
    )
    llmmt.pretrain(**job)
    assert weights(job["out"] / "snapshots/step-2") != weights(job["out"])
    for name in ("snapshots/step-2", "snapshots/step-6", "."):
        assert weights(job["out"] / name) == weights(tmp_path / "at once" / name)


def test_a_checkpoint_has_no_index_that_a_reader_of_whole_tensors_would_take(
    job, at_update, tmp_path
):
    at_update(3, lambda _: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(llmmt.LlmmtError, match="saved at update 3"):
        llmmt.pretrain(**job)
    names = {file.name for file in (tmp_path / "out.partial/checkpoints/step-3").iterdir()}
    assert names == {"checkpoint.json", "rank-0-0.safetensors"}


@pytest.mark.parametrize("stall", [0.1, 20, 91, 900])
def test_slow_saves_stretch_the_interval_unless_the_user_set_it(stall):
    automatic, fixed = CheckpointTimer(None), CheckpointTimer(10)
    automatic.restart(stall)
    fixed.restart(stall)
    assert stall / automatic.seconds < 0.02
    assert (automatic.seconds == 30 * 60) == (stall <= 20)
    assert fixed.seconds == 10 * 60
