"""A fault of the machine is named, with its remedy. The quoted errors are the libraries' own."""

import subprocess
import threading

import pytest
import torch

import llmmt
from llmmt.runtime import compilers, devices, links
from llmmt.runtime.errors import LlmmtError
from llmmt.train.faults import explained_faults
from tests.helpers import ROOT


@pytest.fixture
def cuda_says(monkeypatch):
    def arrange(message, cards):
        def init():
            raise RuntimeError(message)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: cards)
        monkeypatch.setattr(torch.cuda, "init", init)
        devices.driver_problem.cache_clear()

    yield arrange
    devices.driver_problem.cache_clear()


@pytest.mark.parametrize(
    ("message", "cards", "remedy"),
    [
        ("The NVIDIA driver on your system is too old (found version 12020).", 2, "update the dri"),
        ("Error 803: system has unsupported display driver / cuda driver combination", 0, "Reboot"),
        ("CUDA unknown error", 1, "nvidia-smi works. CUDA says: CUDA unknown error"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_unless_hidden(
    message, cards, remedy, cuda_says, monkeypatch
):
    cuda_says(message, cards)
    with pytest.raises(LlmmtError, match=remedy):
        devices.default_device()
    cuda_says(message, cards)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.default_device().type == "cpu"


def test_a_machine_with_no_gpu_uses_the_cpu(cuda_says):
    cuda_says("Found no NVIDIA driver on your system.", 0)
    assert devices.default_device().type == "cpu"


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "9000",
                "job/memory.stat": "anon 900\nshmem 100\nfile 5000",
                "job/step/memory.max": "max",
            },
        ),
        (
            "4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": "9000",
                "memory/job/memory.stat": "total_rss 1000\ntotal_cache 5000",
            },
        ),
    ],
)
def test_host_memory_keeps_within_a_cgroups_limit(line, files, tmp_path, monkeypatch):
    for name, content in (files | {"own": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(devices, "_CGROUPS", tmp_path)
    monkeypatch.setattr(devices, "_OWN_CGROUPS", tmp_path / "own")
    assert devices.available_host_memory() == 8000


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CC", "CXX"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("compile", r"g\+\+ is not on PATH.*--no-compile"), ("offload", r"DeepSpeed needs a C\+\+")],
)
def test_a_missing_compiler_is_named_before_training(
    setting, message, tiny_neox, corpus_file, no_compiler, tmp_path
):
    with pytest.raises(LlmmtError, match=message):
        llmmt.sft(
            corpus_file, langs="en-ja", model=tiny_neox, out=tmp_path / "out", **{setting: True}
        )


def test_triton_needs_a_c_compiler_and_pythons_headers(no_compiler, monkeypatch, tmp_path):
    assert "gcc is not on PATH" in compilers.compile_problem("cuda")
    monkeypatch.setenv("CC", "my-cc -O2")
    assert "CC is 'my-cc -O2', which is not a program" in compilers.compile_problem("cuda")
    (tmp_path / "my-cc").touch(mode=0o755)
    monkeypatch.setattr(compilers.sysconfig, "get_path", lambda *_: str(tmp_path))
    assert "has no Python.h" in compilers.compile_problem("cuda")
    (tmp_path / "Python.h").touch()
    assert compilers.compile_problem("cuda") is None


NCCL = "NCCL error in: NCCLUtils.cpp:94, {} (run with NCCL_DEBUG=INFO for details)\nLast error:\n{}"


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        (
            NCCL.format(
                "invalid usage",
                "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
            ),
            "same GPU.*rank 0 and rank 1",
        ),
        (
            NCCL.format(
                "unhandled system error",
                "Error while creating shared memory segment /dev/shm/nccl-x",
            ),
            "--shm-size",
        ),
        (
            NCCL.format(
                "unhandled cuda error",
                "Cuda failure 217 'peer access is not supported between these two devices'",
            ),
            "NCCL_P2P_DISABLE=1",
        ),
        (NCCL.format("unhandled system error", "Call to ibv_reg_mr failed"), "ulimit -l"),
        (
            NCCL.format("unhandled system error", "socketStartConnect: Connect to node2 failed"),
            "NCCL_SOCKET_IFNAME",
        ),
        (NCCL.format("internal error", ""), "NCCL_DEBUG=INFO for NCCL's own"),
        ("[gloo/transport/tcp/pair.cc:534] Connection closed by peer", "Another rank has ended"),
        ("CUDA error: no kernel image is available for execution on the device", "no kernels for"),
        (
            "Error building extension 'cpu_adam': g++ -c x\nx.h:9: error: #error C++17 is required",
            r"compiler failed \(x.h:9",
        ),
    ],
)
def test_each_error_gets_its_own_remedy(message, remedy):
    with pytest.raises(LlmmtError, match=remedy), explained_faults():
        raise RuntimeError(message)


def test_a_bug_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="shapes"), explained_faults():
        torch.ones(2, 3) @ torch.ones(2, 3)


def test_a_first_all_reduce_that_hangs_names_peer_to_peer(monkeypatch):
    monkeypatch.delenv("NCCL_P2P_DISABLE", raising=False)
    monkeypatch.setattr(links, "_FIRST_EXCHANGE_SECONDS", 0.05)
    monkeypatch.setattr(links.atexit, "register", lambda *_: None)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda _: threading.Event().wait())
    with pytest.raises(LlmmtError, match="NCCL_P2P_DISABLE=1"):
        links.check_gpus_connect(torch.device("cpu"))


@pytest.mark.parametrize("script", ["launch/slurm.sh", "eval/evaluate.sh"])
def test_slurm_scripts_ask_for_cpus_memory_and_time(script):
    subprocess.run(["bash", "-n", ROOT / script], check=True)
    # sbatch reads no option after the first command.
    heading = (ROOT / script).read_text().partition("\nset -")[0].splitlines()
    asked = {line.split()[1].partition("=")[0] for line in heading if line.startswith("#SBATCH")}
    assert {"--cpus-per-task", "--mem", "--time", "--gpus-per-node"} <= asked
