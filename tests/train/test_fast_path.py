"""The logic of the GPU path, run on the CPU."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.utils import counters
from torch.utils._python_dispatch import TorchDispatchMode

import llmmt
from llmmt.models import head_loss, onednn
from llmmt.models.fast import recompute_blocks
from llmmt.models.objective import NextTokenLoss
from llmmt.models.onednn import fast_linear_layers
from llmmt.tokens.examples import Examples
from llmmt.train.batches import ExampleBatches, Sharding
from llmmt.train.engines.single import SingleDeviceEngine
from llmmt.train.settings import TrainSettings
from tests.train import reference
from tests.train.reference import REVEAL_GRADIENT, load, relative_error, revealed_gradient


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_sliced_loss_equals_cross_entropy(monkeypatch, smoothing):
    monkeypatch.setattr(head_loss, "slice_tokens", lambda *_: 7)
    torch.manual_seed(0)
    head, hidden = torch.nn.Linear(16, 50), torch.randn(30, 16, requires_grad=True)
    targets, inputs = torch.randint(50, (30,)), (hidden, head.weight, head.bias)
    ours = head_loss.HeadLoss(head, smoothing)(hidden, targets) / 3
    plain = torch.nn.functional.cross_entropy(head(hidden), targets, label_smoothing=smoothing) * 10
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs), torch.autograd.grad(plain, inputs)
    )


class Watch(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.shapes = set(), set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.operations.add(operation.overloadpacket.__name__)
        self.shapes.add(tuple(getattr(result, "shape", ())))
        return result


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize("model", ["tiny_neox", "tiny_llama"])
def test_a_pass_never_waits_for_the_device_or_holds_all_logits(
    model, packing, request, monkeypatch
):
    model = load(request.getfixturevalue(model))
    vocabulary = model.config.vocab_size
    monkeypatch.setattr(head_loss, "slice_tokens", lambda *_: 10)
    objective = NextTokenLoss(model, 64).train()
    assert objective.packs_examples
    ids = torch.randint(vocabulary, (2, 64))
    positions = torch.arange(16).repeat(2, 4) if packing else None
    with Watch() as watch:
        objective(ids, torch.arange(100), ids.flatten()[1:101], positions).backward()
    assert not watch.operations & {"_local_scalar_dense", "item", "nonzero", "is_nonzero", "equal"}
    assert max(s[0] for s in watch.shapes if s[1:] == (vocabulary,) and s[0] != 32) == 10


def test_one_device_sums_bf16_gradients_and_small_steps_in_fp32():
    layer = torch.nn.Linear(1, 1, bias=False, dtype=torch.bfloat16)
    torch.nn.init.ones_(layer.weight)
    engine = SingleDeviceEngine(layer, TrainSettings(learning_rate=1e-3, weight_decay=0, clip=0))
    for _ in range(512):
        engine.backward(layer.weight.sum() / 512)
    assert engine.step().item() == 1
    assert layer.weight.item() == 1  # too small a step for bf16
    for _ in range(124):
        engine.backward(layer.weight.sum())
        engine.step()
    assert layer.weight.item() == 0.875


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 40)), min_size=1, max_size=25),
    st.integers(1, 3),
    st.integers(1, 8),
    st.sampled_from([None, 16, 64]),
    st.sampled_from([1, 16]),
)
def test_each_target_token_carries_loss_exactly_once(
    halves, ranks, micro_batch, row_length, multiple
):
    prompts, lengths = np.array([a for a, _ in halves]), np.array([a + b for a, b in halves])
    # Each token's id says which example it is in, and where.
    ids = np.concatenate([100 * (n + 1) + np.arange(length) for n, length in enumerate(lengths)])
    batches = ExampleBatches(Examples(ids, prompts, lengths), lengths.mean(), row_length, multiple)
    everything = np.arange(len(halves))
    updates = [batches.update(everything, Sharding(r, ranks, micro_batch)) for r in range(ranks)]
    passes = [list(update.passes) for update in updates]
    assert len(set(map(len, passes))) == 1
    found = []
    for batch in sum(passes, []):  # noqa: RUF017
        assert batch["ids"].shape[1] % multiple == 0
        assert (batch["ids"].ravel()[batch["picks"]] + 1 == batch["targets"]).all()
        assert not row_length or (batch["positions"] == batch["ids"] % 100)[batch["ids"] > 0].all()
        if row_length:  # each span is one whole example, or padding
            spans = np.split(batch["ids"].ravel(), batch["bounds"][1:-1])
            assert all(len(set(span // 100)) == 1 and span[0] % 100 == 0 for span in spans)
        found += batch["targets"].tolist()
    expected = [100 * (n + 1) + a + k for n, (a, b) in enumerate(halves) for k in range(b)]
    assert sorted(found) == expected
    assert {update.targets for update in updates} == {len(expected)}


def test_compiled_blocks_give_the_plain_gradient_and_do_not_recompile(
    tiny_neox, uneven_file, uneven_pairs, tmp_path
):
    settings = {"langs": "en-ja", "directions": "en-ja", "method": "full", "compile": True}
    settings |= {"model": tiny_neox, "micro_batch": 6}
    counters.clear()
    llmmt.sft(uneven_file, out=tmp_path / "one", **settings | REVEAL_GRADIENT)
    examples = reference.prompted_examples(tiny_neox, uneven_pairs)
    expected = reference.plain_gradient(tiny_neox, examples)
    assert relative_error(revealed_gradient(tiny_neox, tmp_path / "one"), expected) < 1e-5
    # The loss's, and the blocks' for the trial without dropout and for training.
    assert counters["stats"]["unique_graphs"] == 3
    assert not counters["graph_break"]
    llmmt.sft(uneven_file, out=tmp_path / "many", batch_size=4, max_steps=9, **settings)
    assert counters["stats"]["unique_graphs"] == 6  # each stage starts afresh


def test_fp8_rounds_the_gradient_a_little_and_saves_an_ordinary_model(
    tiny_neox, corpus_file, tmp_path
):
    llmmt.pack(corpus_file, langs="en-ja", tokenizer=tiny_neox, length=64, out=tmp_path / "rows")
    job = {"model": tiny_neox, "data": tmp_path / "rows", "dev": tmp_path / "rows"}
    done = llmmt.pretrain(out=tmp_path / "out", batch_size=1000, fp8=True, **job | REVEAL_GRADIENT)
    assert done.results["details"]["short_cuts"] == {"sliced loss": "on", "FP8": "on"}
    expected = reference.plain_gradient(tiny_neox, reference.row_examples(tmp_path / "rows"))
    assert 1e-3 < relative_error(revealed_gradient(tiny_neox, tmp_path / "out"), expected) < 0.1


@pytest.mark.parametrize(("inputs", "outputs"), [(256, 512), (512, 256)])
def test_onednn_layers_give_pytorchs_gradients(monkeypatch, inputs, outputs):
    monkeypatch.setattr(onednn, "_pays", lambda: True)
    torch.manual_seed(0)
    layer, values = torch.nn.Linear(inputs, outputs), torch.randn(3, 5, inputs, requires_grad=True)
    wanted = (values, layer.weight, layer.bias)
    with fast_linear_layers(layer):
        fast = layer(values)
    assert type(fast.grad_fn).__name__ == "_LinearBackward"
    torch.testing.assert_close(
        torch.autograd.grad(fast.square().sum(), wanted),
        torch.autograd.grad(layer(values).square().sum(), wanted),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("changed", [None, lambda inputs, weight, *_, **__: inputs @ weight.T + 1])
def test_linear_layers_go_on_without_a_missing_or_changed_onednn(monkeypatch, changed):
    monkeypatch.setattr(onednn, "_pays", lambda: True)
    monkeypatch.setattr(onednn, "_kernel", changed)
    monkeypatch.setattr(onednn, "_works", onednn._works.__wrapped__)
    layer, values = torch.nn.Linear(512, 512), torch.randn(3, 512)
    expected = layer(values)
    with fast_linear_layers(layer):
        assert torch.equal(layer(values), expected)
    assert torch.equal(onednn.linear(values, layer.weight, layer.bias), expected)


def test_only_the_asked_blocks_are_computed_twice(tiny_neox):
    model, calls = load(tiny_neox).train(), []
    for number, block in enumerate(model.gpt_neox.layers):
        block.mlp.register_forward_pre_hook(lambda *_, number=number: calls.append(number))
    recompute_blocks(model, 1)
    model(torch.arange(8)[None], use_cache=False).logits.sum().backward()
    assert calls == [0, 1, 0]
