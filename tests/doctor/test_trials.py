"""The checks at the start of a job, with faults planted where a GPU's kernels would be."""

import math
from dataclasses import replace

import pytest
import torch

from llmmt.decode.attention import gathered
from llmmt.decode.causal import engine
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.engine import trial as decoding_trial
from llmmt.decode.engine.steps import Steps
from llmmt.decode.engine.trial import try_engine
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.trial import load_checked_comet
from llmmt.models.encoders import bert, trial
from llmmt.models.encoders.folder import EncoderFolder
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.stages.doctor import random_models

CPU = torch.device("cpu")


@pytest.fixture(params=[torch.float32, torch.bfloat16])
def model(request, tmp_path, texts):
    folder = random_models.save_causal_lm(tmp_path, texts, random_models.LLAMA)
    return load_causal_lm(ModelFolder(str(folder)), request.param, CPU)


def sound(step):
    return step


def stale(step):
    """A graph that does not see its new inputs."""
    return lambda: None


def refused(step):
    raise RuntimeError("CUDA error: operation not permitted when stream is capturing\nAdvice")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Offers every short cut, with the gathering kernel in place of Triton's."""
    offered = [(True, True), (True, False), (False, False)]
    monkeypatch.setattr(decoding_trial, "short_cuts", lambda engine: offered)
    monkeypatch.setattr(decoding_trial, "compile_problem", lambda device_type: None)
    monkeypatch.setattr(engine, "waits_for_device", lambda model: False)
    monkeypatch.setattr(CausalEngine, "kernel", lambda self: gathered.gathering_kernel)
    monkeypatch.setattr(CausalEngine, "recorder", lambda self: None)


@pytest.mark.parametrize(
    ("recorder", "logged"),
    [(sound, "graphs on"), (stale, "logits are off by"), (refused, "is capturing)")],
)
def test_cuda_graphs_stay_on_only_if_they_replay_rightly(
    model, as_on_a_gpu, monkeypatch, recorder, logged
):
    monkeypatch.setattr(
        CausalEngine, "recorder", lambda self: recorder if self.cuda_graphs else None
    )
    path = try_engine(CausalEngine(model))
    assert path[:3] == (True, True, recorder is sound)
    assert logged in str(path)


def test_a_kernel_that_mixes_up_beams_is_turned_off(model, as_on_a_gpu, monkeypatch):
    def blind(placement):
        return gathered.gathering_kernel(replace(placement, ancestry=None))

    monkeypatch.setattr(
        CausalEngine,
        "kernel",
        lambda self: blind if self.triton else gathered.gathering_kernel,
    )
    assert "batching on, Triton attention off" in str(try_engine(CausalEngine(model)))


def test_beams_that_do_not_follow_their_parents_are_found(model, monkeypatch):
    read = Steps._read

    def each_its_own(steps, *arguments):
        steps.strategy.parents[:] = torch.arange(steps.strategy.search.rows)
        return read(steps, *arguments)

    monkeypatch.setattr(Steps, "_read", each_its_own)
    assert not try_engine(CausalEngine(model)).engine


def test_attention_that_ignores_its_mask_turns_the_engine_off(model, monkeypatch):
    assert try_engine(CausalEngine(model)).engine
    monkeypatch.setattr(CausalEngine, "kernel", lambda self: gathered.gathering_kernel)
    attend = gathered.scaled_dot_product_attention
    monkeypatch.setattr(
        gathered,
        "scaled_dot_product_attention",
        lambda q, k, v, *_, **__: attend(q, k, v),
    )
    assert "continuous batching off" in str(try_engine(CausalEngine(model)))


def test_a_diverged_model_is_left_for_the_engine_to_report(model):
    model.get_input_embeddings().weight.data[:] = math.nan
    assert try_engine(CausalEngine(model)).engine


def overflows(values):
    return values * math.inf


def crashes(values):
    raise RuntimeError("CUDA error: no kernel image is available")


@pytest.mark.parametrize("fault", [None, overflows, crashes, lambda values: values.roll(1, -1)])
def test_encoders_keep_fp16_only_if_it_agrees_with_fp32(
    encoder, texts, tmp_path, monkeypatch, capsys, fault
):
    def linear(inputs, *rest, plain=bert.linear):
        outputs = plain(inputs, *rest)
        return fault(outputs) if fault and outputs.dtype == torch.float16 else outputs

    def vectors(precision):
        folder = EncoderFolder(str(encoder), "mean")
        return trial.load_checked_encoder(folder, precision, CPU).encode(texts[:4]).vectors

    exact = vectors("fp32")
    assert not capsys.readouterr().err
    monkeypatch.setattr(bert, "linear", linear)
    monkeypatch.setattr(trial, "encoder_dtype", lambda precision, device: torch.float16)
    assert torch.equal(vectors("auto"), exact) == bool(fault)
    comet = CometFolder(str(random_models.save_comet(tmp_path, encoder)))
    assert load_checked_comet(comet, "auto", CPU)[1] == (torch.float32 if fault else torch.float16)
    assert capsys.readouterr().err.count("fp16 off" if fault else "fp16 on") == 2
