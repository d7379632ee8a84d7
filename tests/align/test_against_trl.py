"""The losses and their gradients, against those of TRL's own trainers.

The second update is compared, since at the first the policy still equals the reference model.
"""

import json
import os
import subprocess
from collections import ChainMap
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
import sentencepiece
import torch
from accelerate.state import AcceleratorState
from transformers import TrainerCallback

import llmmt
from benchmarks import align_trl
from llmmt.stages.llm.align import training
from tests.train.launching import two_ranks
from tests.train.reference import flat, load, relative_error

RATE = 0.5
# With these AdamW is plain gradient descent, so the weights show the gradient.
DESCENT = {"epsilon": 1e9, "learning_rate": RATE * 1e9, "beta1": 0, "clip": 0, "warmup": 1}
OURS = {
    "grpo": {"method": "grpo"},
    "grpo-kl": {"method": "grpo", "beta": 0.3, "temperature": 0.8},
    "cpo": {"method": "cpo"},
    "dpo": {"method": "dpo"},
    "dpo-sft": {"method": "dpo", "beta": 0.03, "sft_weight": 0.5},
}
THEIRS = {
    "grpo-kl": {"beta": 0.3, "temperature": 0.8},
    "dpo-sft": {"beta": 0.03, "loss_type": ["sigmoid", "sft"], "loss_weights": [1, 0.5]},
}
SAMPLES = 4


class Second(NamedTuple):
    """An update's loss, the figures that were logged with it, and its gradient."""

    figures: dict
    gradient: torch.Tensor


class KeepGradient(TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, model, **unused):
        self.gradient = torch.cat([p.grad.flatten() for p in model.parameters()]).double()


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("trl")


@pytest.fixture(scope="module")
def job(translator, few_pairs, triples_file, work):
    def settings(case, out, **changes):
        corpus = few_pairs if "grpo" in case else triples_file
        paths = {"corpus": corpus, "model": translator, "out": work / f"{case}.{out}"}
        usual = {"langs": "ja-en", "tune": "full", "reward": "chrf", "samples": SAMPLES}
        usual |= {"max_steps": 2, "eval_every": 1, "micro_batch": 2}
        return {name: str(x) for name, x in paths.items()} | usual | DESCENT | OURS[case] | changes

    return settings


def second_update(work, case, out):
    before, after = (work / f"{case}.{name}" for name in ("first", out))
    curve = json.loads((after / "manifest.json").read_text())["results"]["details"]["curve"]
    return Second(curve[1], (flat(load(before)) - flat(load(after))) / RATE)


@pytest.fixture(scope="module")
def by_trl(job, work, translator, triples):
    """Runs each case on one device, and gives TRL's update from the same weights and batch."""
    found = {}
    for case in OURS:
        rollouts, roll_out = [], training._roll_out

        def recorded(*arguments, rollouts=rollouts, roll_out=roll_out):
            rollouts.append(roll_out(*arguments))
            return rollouts[-1]

        llmmt.align(**job(case, "first", max_steps=1))
        with patch.object(training, "_roll_out", recorded):
            llmmt.align(**job(case, "one"))
        settings = {
            "max_steps": 1,
            "max_grad_norm": 0,
            "logging_steps": 1,
            "output_dir": str(work / "trl"),
        }
        settings |= THEIRS.get(case, {})
        model = load(translator)  # from which TRL loads its reference model
        if rollouts:
            trainer = grpo_trainer(model, rollouts[1].groups, settings)
        else:
            trainer = preference_trainer(OURS[case]["method"], model, translator, triples, settings)
        model.load_state_dict(load(work / f"{case}.first").state_dict())
        trainer.add_callback(kept := KeepGradient())
        trainer.train()
        found[case] = Second(dict(ChainMap(*trainer.state.log_history)), kept.gradient)
    # TRL's trainers leave this global set, and a later test checks that llmmt does not.
    AcceleratorState._reset_state(reset_partial_state=True)
    return found


def grpo_trainer(model, groups, settings):
    by_prompt = {tuple(group.prompt): group for group in groups}

    def rewards(prompts, outputs):
        return [x for prompt in prompts[::SAMPLES] for x in by_prompt[tuple(prompt)].values]

    return align_trl.grpo_trainer(
        model,
        [group.prompt for group in groups],
        3,
        rewards,
        lambda prompt: by_prompt[tuple(prompt)].outputs,
        num_generations=SAMPLES,
        per_device_train_batch_size=SAMPLES * len(groups),
        **settings,
    )


def preference_trainer(method, model, folder, triples, settings):
    encode = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model")).encode
    ids = [([2, *encode(f"{s}=")], [*encode(c), 3], [*encode(r), 3]) for s, c, r in triples]
    size = {"per_device_train_batch_size": len(ids)}
    return align_trl.preference_trainer(method, model, ids, **settings, **size)


def assert_agree(ours, theirs):
    assert ours.figures["train_loss"] == pytest.approx(theirs.figures["train_loss"], 1e-5, 1e-6)
    assert relative_error(ours.gradient, theirs.gradient) < 1e-5


@pytest.mark.parametrize("case", OURS)
def test_one_device(by_trl, work, case):
    assert_agree(second_update(work, case, "one"), by_trl[case])


@pytest.mark.parametrize(
    ("case", "ours", "theirs"),
    [
        ("grpo", "reward", "reward"),
        ("grpo", "length", "completions/mean_length"),
        ("grpo-kl", "kl", "kl"),
        ("cpo", "margin", "rewards/margins"),
        ("dpo", "margin", "rewards/margins"),
        ("dpo", "accuracy", "rewards/accuracies"),
    ],
)
def test_the_logged_figures(by_trl, work, case, ours, theirs):
    found = second_update(work, case, "one").figures[f"train_{ours}"]
    assert found == pytest.approx(by_trl[case].figures[theirs], 1e-4)
    assert found


@pytest.fixture(scope="module")
def on_two_ranks(job, work):
    """One launch for all, as it takes longer than the jobs. Returns its port."""
    jobs = [job(case, "zero2") for case in OURS]
    jobs += [job(case, "zero3", deepspeed="zero3") for case in ("grpo-kl", "dpo")]
    (work / "jobs.json").write_text(json.dumps(jobs))
    *launcher, _ = two_ranks("align")
    words = [*launcher, Path(__file__).with_name("run_jobs.py"), work / "jobs.json"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-3000:]
    return launcher[-1]


@pytest.mark.parametrize(
    ("case", "zero"), [*((case, "zero2") for case in OURS), ("grpo-kl", "zero3"), ("dpo", "zero3")]
)
def test_two_ranks(by_trl, on_two_ranks, work, case, zero):
    ours = second_update(work, case, zero)
    assert_agree(ours, by_trl[case])
    alone = second_update(work, case, "one").figures
    assert ours.figures == pytest.approx(alone, rel=1e-4, abs=1e-6)


def test_deepspeed_leaves_no_shared_memory(on_two_ranks):
    pattern = f"deepspeed_allreduce_buffer_{os.getuid()}_*_{on_two_ranks}_*"
    assert not list(Path("/dev/shm").glob(pattern))
