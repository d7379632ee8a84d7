"""Per-token log-probabilities, against each sequence run alone through the plain model."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from llmmt.models import head_loss
from llmmt.models.alignment.log_probs import CompletionLogProbs
from llmmt.models.alignment.losses import GrpoLoss
from llmmt.models.alignment.twin import Twin
from llmmt.tokens.trees import Completions, as_tree
from llmmt.train.alignment.passes import Passes
from llmmt.train.batches import Sharding, on_device
from tests.train.reference import flat_gradient, random_model, relative_error

CPU = torch.device("cpu")


def random_groups(count=5, seed=0):
    """Prompts share a template, and outputs share beginnings, repeat, or lie within another."""
    rng = random.Random(seed)

    def tokens(most):
        return rng.choices(range(4, 96), k=rng.randint(1, most))

    groups = []
    for _ in range(count):
        first = tokens(20)
        outputs = [first, first, first[: len(first) // 2 + 1], first[:3] + tokens(9), tokens(9)]
        groups.append(Completions([1, 7, 8, *tokens(15)], outputs, [rng.gauss() for _ in outputs]))
    return groups


def plain_log_probs(model, groups, temperature=1.0):
    found = []
    for prompt, outputs, _ in groups:
        for output in outputs:
            logits = model(input_ids=torch.tensor([prompt + output])).logits[
                0, len(prompt) - 1 : -1
            ]
            found.append((logits / temperature).log_softmax(-1)[range(len(output)), output])
    return torch.cat(found)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(head_loss, "FEWEST_TOKENS", 24)
    monkeypatch.setitem(head_loss.SLICE_LOGITS, "cpu", 1)


@pytest.mark.parametrize(
    ("kind", "config", "shares_prefixes"),
    [
        ("llama", {"tie_word_embeddings": True}, True),
        ("gpt_neox", {}, True),
        ("phi", {}, True),  # its head has a bias
        ("granite", {"logits_scaling": 0.25}, True),
        ("gemma3_text", {"final_logit_softcapping": 1.5}, True),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2}, True),
        ("mistral", {"sliding_window": 8}, False),
        ("bloom", {}, False),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, False),
        ("roberta", {"is_decoder": True}, False),  # its head is more than a linear layer
    ],
)
def test_values_and_gradients_are_the_plain_model_s(small_slices, kind, config, shares_prefixes):
    model, groups = random_model(kind, **config), random_groups()
    expected = plain_log_probs(model, groups, 0.7)
    weights = torch.randn(len(expected))
    gradient = flat_gradient(model, expected @ weights)
    objective = CompletionLogProbs(model, 64, 0.7, with_dropout=False).train()
    assert objective.shares_prefixes == shares_prefixes
    for is_fused in (True, False) if objective.head_loss else (False,):
        if objective.head_loss:
            objective.head_loss.is_fused = is_fused
        found, _ = objective.log_probs(on_device(objective.layout(groups, 4), CPU))
        assert relative_error(found.detach(), expected.detach()) < 1e-5
        assert relative_error(flat_gradient(model, found @ weights), gradient) < 1e-5


def test_the_logits_of_only_one_slice_are_held(small_slices):
    objective = CompletionLogProbs(random_model("llama", vocab_size=4001), 64, 1.0, False)
    batch = on_device(objective.layout(random_groups()), CPU)
    with torch.profiler.profile(record_shapes=True) as profile:
        objective.log_probs(batch)[0].sum().backward()
    shapes = [shape for event in profile.events() for shape in event.input_shapes]
    rows = {shape[0] for shape in shapes if len(shape) == 2 and shape[1] == 4001}
    assert len(batch["picks"]) > 72
    assert max(rows - {32}) == 24  # 32 is the transposed weight's


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_a_micro_batch_with_no_outputs_has_a_zero_gradient(kind):
    objective = GrpoLoss(model := random_model(kind), 64, beta=0)
    loss = objective(**on_device(Passes(objective, 64, 1).batch([]), CPU))
    assert not flat_gradient(model, loss).any()


sequences = st.lists(st.integers(0, 2), min_size=1, max_size=40)
groups = st.lists(st.builds(Completions, sequences, st.lists(sequences, min_size=1)), max_size=6)


@given(groups, st.sampled_from([1, 16]))
def test_a_tree_holds_each_prefix_once_and_shows_each_token_its_own_past(groups, multiple):
    tree = as_tree(groups, multiple)
    ids, width = tree["ids"].ravel(), tree["ids"].shape[1]

    def past(index):
        row = index // width
        keys = np.append(tree["ancestors"][row], np.arange(width) + row * width)
        seen = keys[(keys <= index) & (index < tree["ends"][keys])]
        assert tree["positions"].ravel()[seen].tolist() == list(range(len(seen)))
        return ids[seen].tolist()

    wanted = [(p + x[:n], x[n]) for p, outputs, _ in groups for x in outputs for n in range(len(x))]
    found = [(past(tree["picks"][n]), tree["targets"][n]) for n in tree["tokens"]]
    assert found == wanted
    prefixes = {tuple(before[: n + 1]) for before, _ in wanted for n in range(len(before))}
    assert len(prefixes) < len(ids) <= max(len(prefixes) + width, 2 * width)
    assert width % multiple == 0


def test_all_ranks_get_as_many_passes_and_a_large_group_is_divided():
    passes = Passes(CompletionLogProbs(random_model("llama"), 64, 1.0, False), 40, 1)
    groups = random_groups(3)
    shares = [passes.split(groups, Sharding(rank, 2, 1)) for rank in range(2)]
    assert len(shares[0]) == len(shares[1]) > 2

    def outputs(groups):
        return sorted((p, *x) for p, *rest in groups for x in zip(*rest, strict=True))

    assert outputs(x for share in shares for batch in share for x in batch) == outputs(groups)
    assert max(len(x.outputs) for share in shares for batch in share for x in batch) < 5


def test_a_twin_has_the_weights_of_now_and_of_the_start():
    model, groups = random_model("llama"), random_groups()
    at_start = plain_log_probs(model, groups).detach()
    objective = CompletionLogProbs(model, 64, 1.0, False)
    twin, batch = Twin(objective, keeps_start=True), on_device(objective.layout(groups), CPU)
    for weight in model.parameters():
        weight.data = weight.data * 1.1  # in new memory, as ZeRO moves it
    with objective.ordinary_model():
        now = plain_log_probs(model, groups).detach()
    for holding, expected in [(twin.as_now, now), (twin.as_at_start, at_start), (twin.as_now, now)]:
        with holding() as module:
            assert relative_error(module.log_probs(batch)[0], expected) < 1e-5
