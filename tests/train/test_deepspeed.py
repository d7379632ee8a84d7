"""Real DeepSpeed on two CPU ranks."""

import json
import os
import subprocess
import sys

import pytest

import llmmt
from llmmt.runtime.launch import free_port
from tests.helpers import ROOT
from tests.train import reference
from tests.train.launching import PROGRAMS, options, two_ranks
from tests.train.reference import REVEAL_GRADIENT, relative_error, revealed_gradient


def run(words):
    done = subprocess.run(words, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]


def run_together(commands_and_environments):
    started = [
        subprocess.Popen(words, env=os.environ | env, stderr=subprocess.PIPE, text=True)
        for words, env in commands_and_environments
    ]
    try:
        for process in started:
            errors = process.communicate(timeout=900)[1]
            assert process.returncode == 0, errors[-3000:]
    finally:
        for process in started:
            process.kill()


@pytest.fixture
def pretraining(tiny_neox, packed, tmp_path):
    """Nine rows, two at a time: the ranks' shares differ, and one pass of one is empty."""
    settings = {"model": tiny_neox, "data": packed, "out": tmp_path / "out", "batch_size": 9}
    return options(settings | REVEAL_GRADIENT | {"micro_batch": 2})


@pytest.fixture
def pretraining_error(tiny_neox, packed, tmp_path):
    expected = reference.plain_gradient(tiny_neox, reference.row_examples(packed))
    return lambda: relative_error(revealed_gradient(tiny_neox, tmp_path / "out"), expected)


def test_pretraining_gives_the_gradient_of_one_plain_batch(
    pretraining, pretraining_error, tmp_path
):
    run(two_ranks("pretrain") + pretraining)
    assert pretraining_error() < 1e-5
    plan = json.loads((tmp_path / "out/manifest.json").read_text())["results"]["details"]["plan"]
    assert (plan["devices"], plan["passes"]) == ("2 x CPU", 3)
    assert plan["zero_config"]["zero_optimization"]["stage"] == 2


def test_sft_with_uneven_targets_gives_the_gradient_of_one_plain_batch(
    tiny_neox, uneven_file, uneven_pairs, tmp_path
):
    settings = {"model": tiny_neox, "langs": "en-ja", "directions": "en-ja", "method": "full"}
    settings |= {"out": tmp_path / "out", "micro_batch": 2} | REVEAL_GRADIENT
    run([*two_ranks("sft"), str(uneven_file), *options(settings)])
    examples = reference.prompted_examples(tiny_neox, uneven_pairs)
    expected = reference.plain_gradient(tiny_neox, examples)
    assert relative_error(revealed_gradient(tiny_neox, tmp_path / "out"), expected) < 1e-5


def test_two_torchrun_nodes_with_zero3(pretraining, pretraining_error):
    nodes = [PROGRAMS / "torchrun", "--nnodes=2", "--master-addr=127.0.0.1"]
    nodes += [f"--master-port={free_port()}"]
    script = [ROOT / "launch/pretrain.py", *pretraining, "--deepspeed", "zero3"]
    run_together([([*nodes, f"--node-rank={n}", *script], {}) for n in range(2)])
    assert pretraining_error() < 1e-5


def test_two_nodes_of_a_deepspeed_hostfile_with_offload(pretraining, pretraining_error, tmp_path):
    (tmp_path / "hosts").write_text("localhost slots=1\n127.0.0.1 slots=1\n")
    nodes = [PROGRAMS / "deepspeed", "--hostfile", tmp_path / "hosts", "--no_ssh"]
    nodes += ["--master_addr=127.0.0.1", f"--master_port={free_port()}"]
    script = [ROOT / "launch/pretrain.py", *pretraining, "--deepspeed", "zero2-offload"]
    run_together([([*nodes, f"--node_rank={n}", *script], {}) for n in range(2)])
    assert pretraining_error() < 1e-5


def test_slurm_tasks_sum_bf16_gradients_in_fp32(tiny_neox, pairs, rinna_tokenizer, tmp_path):
    """512 equal passes: summed in bf16, the gradient would stall at half its size."""
    (tmp_path / "same.tsv").write_text("\t".join(pairs[0]).__add__("\n") * 1024, encoding="utf-8")
    settings = {"tokenizer": rinna_tokenizer, "langs": "en-ja"}
    one = llmmt.pack(tmp_path / "same.tsv", out=tmp_path / "rows", **settings).results
    llmmt.pack(
        tmp_path / "same.tsv",
        out=tmp_path / "rows",
        length=one["text_tokens"] // 1024 + 2,
        **settings,
    )
    llmmt.pack_text(
        tmp_path / "same.tsv", out=tmp_path / "dev", length=256, tokenizer=rinna_tokenizer
    )
    job = {"model": tiny_neox, "data": tmp_path / "rows", "dev": tmp_path / "dev"}
    job |= {"out": tmp_path / "out", "batch_size": 1024, "micro_batch": 1, "precision": "bf16"}
    words = [sys.executable, "-m", "llmmt", "pretrain", *options(job | REVEAL_GRADIENT)]
    slurm = {"SLURM_STEP_NUM_TASKS": "2", "MASTER_ADDR": "127.0.0.1"}
    slurm["MASTER_PORT"] = str(free_port())
    run_together([(words, slurm | {"SLURM_PROCID": n, "SLURM_LOCALID": n}) for n in "01"])
    expected = reference.plain_gradient(tiny_neox, reference.row_examples(tmp_path / "rows")[:1])
    assert relative_error(revealed_gradient(tiny_neox, tmp_path / "out"), expected) < 0.03
