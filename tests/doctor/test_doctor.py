import json
import shutil

import pytest
import torch

import llmmt
from llmmt.cli.main import main
from llmmt.decode.attention.kv_cache import KVCache
from llmmt.models.encoders import bert
from llmmt.models.objective import NextTokenLoss
from llmmt.stages.doctor import inference, machine, stage, training
from llmmt.train.planning.bandwidth import measured_bandwidth
from tests.helpers import command


def test_a_sound_machine_passes_offline_and_is_left_clean(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = command("doctor", tmp_path, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    findings = json.loads(done.stdout)["findings"]
    assert findings["fp8"]["status"] == "skipped"
    for name in ("all-reduce", "training", "decoding", "comet"):
        assert findings[name]["status"] == "ok"
    assert findings["all-reduce"]["figures"]["bytes_a_second"] == measured_bandwidth("cpu", 2)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def plant(monkeypatch):
    def replace(**checks):
        for name, function in checks.items():
            monkeypatch.setitem(stage._CHECKS, name, f"tests.doctor.faulty_checks:{function}")
        return ",".join(checks)

    return replace


def test_a_crash_or_an_error_ends_only_its_check(plant, capfd):
    checks = plant(compiler="crash", memory="fail", disk="succeed")
    with pytest.raises(SystemExit) as ended:
        main(["doctor", "--checks", checks])
    assert ended.value.code == 1
    printed = capfd.readouterr().out
    assert "compiler     FAULT    It crashed" in printed
    assert "RuntimeError: CUDA error: an illegal memory access\n" in printed
    assert "disk         ok       All is well." in printed
    assert printed.count("Remedy:") == 2
    assert "noise" not in printed


def test_a_hang_is_a_fault(plant):
    checkup = llmmt.doctor(checks=plant(disk="hang"), time_limit=0.5)
    assert "did not end within 0.5 s" in checkup.findings["disk"].detail
    assert checkup.exit_status == 1


def test_a_broken_driver_is_named_once(plant):
    findings = llmmt.doctor(checks=plant(driver="refuse", disk="succeed", comet="fail")).findings
    assert [x.status for x in findings.values()] == ["fault", "ok", "skipped"]
    assert findings["driver"].detail == "The NVIDIA driver is too old. Update it."


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(llmmt.LlmmtError, match="is not a folder"):
        llmmt.doctor(tmp_path / "absent")


def test_a_missing_compiler_little_memory_and_an_unwritable_disk_are_found(monkeypatch, tmp_path):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setattr(machine, "available_host_memory", lambda: 2**30)
    assert "needs a C++ compiler" in machine.check_compiler(tmp_path).detail
    assert machine.check_memory(tmp_path).status == "warning"
    (tmp_path / "file").touch()
    assert machine.check_disk(tmp_path / "file").status == "fault"


def test_a_wrong_gradient_under_a_right_loss_is_found(monkeypatch, tmp_path):
    def forward(self, *arguments, plain=NextTokenLoss.forward, **named):
        loss = plain(self, *arguments, **named)
        return 0.9 * loss + 0.1 * loss.detach()

    monkeypatch.setattr(NextTokenLoss, "forward", forward)
    finding = training.check_training(tmp_path)
    assert finding.status == "fault"
    assert "is off by 10%" in finding.detail


def test_a_kv_cache_that_loses_its_pages_is_found(monkeypatch, tmp_path):
    monkeypatch.setattr(KVCache, "take", lambda cache, count: [1] * count)
    assert inference.check_decoding(tmp_path).status == "fault"


def test_an_encoder_that_loses_its_biases_is_found(monkeypatch, tmp_path):
    def linear(inputs, weight, bias, *rest, plain=bert.linear):
        return plain(inputs, weight, torch.zeros_like(bias), *rest)

    monkeypatch.setattr(bert, "linear", linear)
    assert inference.check_comet(tmp_path).status == "fault"
