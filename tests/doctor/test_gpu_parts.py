"""`make gpu` keeps to its time limit, whatever a step does."""

import argparse
import importlib
import time

import psutil
import pytest

from tests.helpers import ROOT

# Its child leaves the process group, as torchrun's ranks do.
HANGS = """-c "import subprocess, time
print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid); time.sleep(600)" """


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("gpu")


def test_the_steps_of_a_part_share_under_ten_minutes(gpu):
    assert next(iter(gpu.PARTS)) == "headline"
    for steps in gpu.PARTS.values():
        assert sum(step.share for step in steps) * gpu.PART_SECONDS < 590


def test_a_hung_step_is_ended_with_its_children_and_the_next_one_runs(gpu, tmp_path, monkeypatch):
    monkeypatch.setitem(gpu.PARTS, "part", [gpu.Step(0.02, HANGS), gpu.Step(0.98, "-c print(6*7)")])
    options = argparse.Namespace(
        out=tmp_path, seconds=100, small=False, data=None, peers=None, vllm=None
    )
    assert not gpu.run_part("part", options, has_gpu=False, started=time.monotonic())
    report = (tmp_path / "part.md").read_text()
    child, answer = (int(line) for line in report.splitlines() if line.isdigit())
    assert answer == 42
    assert "Stopped at its time limit" in report
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
