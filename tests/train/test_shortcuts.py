"""Each short cut against plain PyTorch, and the trial that switches a wrong one off.

Those that only a GPU would want are switched on by hand, with CPU kernels standing in.
"""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

from llmmt.models import attention, head_loss, linear
from llmmt.models.fast import compile_blocks, recompute_blocks
from llmmt.models.objective import NextTokenLoss
from llmmt.models.size import ModelSize
from llmmt.runtime.distributed import ProcessGroup, process_group
from llmmt.tokens.examples import Examples
from llmmt.train.batches import ExampleBatches
from llmmt.train.planning.hardware import Hardware
from llmmt.train.planning.plan import Workload
from llmmt.train.planning.planner import Planner
from llmmt.train.settings import TrainSettings
from llmmt.train.shortcuts import FastPath, ShortCut
from llmmt.train.worker import Worker
from tests.train.reference import flat_gradient, padded_loss, random_model, relative_error

LENGTHS, PROMPTS = np.array([9, 4, 13, 6, 7, 11, 5, 8]), np.array([3, 1, 6, 2, 2, 4, 3, 1])
TOKENS = np.random.default_rng(0).integers(4, 96, LENGTHS.sum())
BATCHES = ExampleBatches(Examples(TOKENS, PROMPTS, LENGTHS), LENGTHS.mean(), 16, multiple=16)
EXAMPLES = [
    (ids[:prompt].tolist(), ids[prompt:].tolist())
    for ids, prompt in zip(np.split(TOKENS, LENGTHS.cumsum()[:-1]), PROMPTS, strict=True)
]


def one_example_at_a_time(query, key, value, bounds, longest, dropout, scale):
    """What flash attention is documented to do with tokens x heads x size."""
    assert (bounds.dtype, bounds[0], bounds[-1]) == (torch.int32, 0, len(query))
    assert bounds.diff().max() <= longest
    outputs = [
        scaled_dot_product_attention(
            *(x[start:end].transpose(0, 1) for x in (query, key, value)),
            is_causal=True,
            scale=scale,
            enable_gqa=True,
        )
        for start, end in pairwise(bounds.tolist())
    ]
    return torch.cat(outputs, dim=1).transpose(0, 1).contiguous()


@pytest.fixture
def start(monkeypatch):
    """Starts a worker that wants the given short cuts, in two passes an update."""
    monkeypatch.setattr(attention, "flash_attention", one_example_at_a_time)

    def start(model, *short_cuts, group=None, **plan):
        monkeypatch.setattr(FastPath, "wanted", lambda *_: [ShortCut.SLICED_LOSS, *short_cuts])
        settings = TrainSettings(micro_batch=4, clip=0, beta1=0, weight_decay=0)
        work, hardware = Workload(8, 16), Hardware.at_hand(process_group())
        chosen = Planner(ModelSize.of(model), work, hardware, settings).choose()
        chosen = chosen.model_copy(update=plan | {"compile": ShortCut.COMPILED in short_cuts})
        objective = NextTokenLoss(model, 16)
        return Worker(objective, settings, chosen, group or process_group(), False, BATCHES)

    with torch.compiler.set_stance(force_backend="aot_eager"):  # no C++ to build
        yield start


def learn(worker, model, rate=0.0):
    """An update's gradient: with beta1 = 0, that is AdamW's first moment."""
    worker.learn(BATCHES.update(np.arange(8), worker.share), rate)
    trained = [p for p in model.parameters() if p.requires_grad]
    return torch.cat([worker.engine.read(p, "exp_avg").flatten() for p in trained]).double()


def plain(model):
    return flat_gradient(model, padded_loss(model, EXAMPLES))


@pytest.mark.parametrize("kind", ["gpt_neox", "llama"])
def test_variable_length_attention_gives_the_gradient_of_padded_examples(start, kind):
    model = random_model(kind)
    expected, worker = plain(model), start(model, ShortCut.VARIABLE_LENGTH)
    assert set(worker.short_cuts.values()) == {"on"}
    assert model.config._attn_implementation == attention.VARIABLE_LENGTH
    assert relative_error(learn(worker, model), expected) < 1e-5


@pytest.mark.parametrize(
    ("kind", "compiled", "plan"),
    [("llama", False, {"recompute": 1}), ("gpt_neox", True, {"recompute": 1, "selective": True})],
)
def test_fused_accumulation_sums_in_fp32_with_no_bf16_gradient(start, kind, compiled, plan):
    model = random_model(kind, tie_word_embeddings=kind == "llama").bfloat16()
    reference = random_model(kind, tie_word_embeddings=kind == "llama")
    reference.load_state_dict(model.state_dict())
    worker = start(model, ShortCut.FUSED_ACCUMULATION, *[ShortCut.COMPILED][:compiled], **plan)
    assert set(worker.short_cuts.values()) == {"on"}
    layers = [layer for layer in model.modules() if isinstance(layer, linear.FastLinear)]
    rounded = []
    for layer in layers:
        layer.weight.register_hook(rounded.append)
    for _ in range(2):  # the sums start again from zero
        assert relative_error(learn(worker, model), plain(reference)) < 0.03
    assert len(layers) == (14 if kind == "llama" else 8)
    assert not [gradient for gradient in rounded if gradient is not None]


@pytest.mark.parametrize(
    ("others", "plan"),
    [
        ([], {"keeps_fp8_weights": False}),
        ([ShortCut.COMPILED], {"keeps_fp8_weights": True, "selective": True}),
        ([ShortCut.FUSED_ACCUMULATION], {"keeps_fp8_weights": True, "recompute": 1}),
    ],
)
def test_fp8_stays_near_the_plain_gradient_as_the_weights_change(start, others, plan):
    model, reference = random_model("gpt_neox"), random_model("gpt_neox")
    model = model.bfloat16() if ShortCut.FUSED_ACCUMULATION in others else model
    worker = start(model, ShortCut.FP8, *others, **plan)
    assert set(worker.short_cuts.values()) == {"on"}
    for _ in range(3):
        reference.load_state_dict(model.state_dict())
        assert 0.02 < relative_error(learn(worker, model, rate=0.02), plain(reference)) < 0.2


def test_fp8_casts_weights_once_an_update_and_resumes_exactly_from_its_peaks(start, monkeypatch):
    model = random_model("gpt_neox")
    worker = start(model, ShortCut.FP8, keeps_fp8_weights=True)
    monkeypatch.setattr(linear, "cast_weight", None)  # the layers' own way to it
    first = worker.fp8_peaks
    for _ in range(3):
        learn(worker, model, rate=0.02)
    assert worker.fp8_peaks != first
    copy = random_model("gpt_neox")
    resumed = start(copy, ShortCut.FP8, keeps_fp8_weights=True)
    copy.load_state_dict(model.state_dict())
    resumed.fp8_peaks = worker.fp8_peaks
    assert torch.equal(learn(resumed, copy), learn(worker, model))
    assert resumed.fp8_peaks == worker.fp8_peaks


def test_fp8_peaks_are_the_largest_input_and_output_gradient():
    layer, inputs = linear.FastLinear(torch.nn.Linear(16, 16)), torch.randn(16, 16)
    scales, d_outputs = torch.ones(2, requires_grad=True), torch.randn(16, 16)
    layer.fp8_scales = linear.Fp8Scales(scales, torch.tensor(1.0), torch.tensor(1.0))
    layer(inputs).backward(d_outputs)
    assert scales.grad.tolist() == [inputs.abs().max(), d_outputs.abs().max()]


def test_compiled_and_recomputed_experts_keep_their_balancing_loss(start):
    config = {"num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 1.0}
    eager, compiled = random_model("mixtral", **config), random_model("mixtral", **config)
    expected = learn(start(eager), eager)
    worker = start(compiled, ShortCut.COMPILED, recompute=1, selective=True)
    assert relative_error(learn(worker, compiled), expected) < 1e-4


def test_selective_recomputation_repeats_no_product():
    def flops(count, selective):
        model = random_model("gpt_neox").train()
        recompute_blocks(model, count, selective)
        norms = []
        model.gpt_neox.layers[1].input_layernorm.register_forward_hook(lambda *_: norms.append(1))
        with FlopCounterMode(display=False) as counter:
            model(torch.arange(8)[None], use_cache=False).logits.sum().backward()
        return counter.get_total_flops(), len(norms)

    neither, selective, whole = flops(0, False), flops(0, True), flops(2, False)
    assert neither[0] == selective[0] < whole[0]
    assert (neither[1], selective[1], whole[1]) == (1, 2, 2)


def test_recomputed_compiled_blocks_draw_the_same_dropout_going_backward():
    """With other masks, the gradient would not be the slope of the loss."""
    model = random_model("gpt_neox", hidden_dropout=0.5, attention_dropout=0.5).train()
    recompute_blocks(model, 1, selective=True)
    compile_blocks(model, varying_shapes=False)
    ids = torch.from_numpy(TOKENS[None, :16])

    def loss(seed):
        torch.manual_seed(seed)
        return model(input_ids=ids, labels=ids, use_cache=False).loss

    assert loss(1) == loss(1) != loss(2)
    gradient = flat_gradient(model, loss(1)).float()
    weights, losses = torch.nn.utils.parameters_to_vector(model.parameters()).detach(), []
    for step in (1e-3, -1e-3):
        moved = weights + step * gradient / gradient.norm()
        torch.nn.utils.vector_to_parameters(moved, model.parameters())
        losses.append(loss(1).item())
    assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(gradient.norm().item(), rel=0.01)


def leaky_attention(query, key, value, bounds, *rest):
    return one_example_at_a_time(query, key, value, bounds[[0, -1]], len(query), *rest[1:])


def overwriting(total, d_outputs, inputs):
    total.copy_(d_outputs.T @ inputs)


def failing_kernel(*_, **__):
    raise RuntimeError("no kernel image is available")


@pytest.mark.parametrize(
    ("module", "name", "fault", "culprit", "reason"),
    [
        (attention, "flash_attention", leaky_attention, ShortCut.VARIABLE_LENGTH, "differ"),
        (attention, "flash_attention", failing_kernel, ShortCut.VARIABLE_LENGTH, "no kernel"),
        (head_loss, "add_weight_gradient", lambda x, *_, **__: x.zero_(), "sliced loss", "differ"),
        (linear, "add_weight_gradient", overwriting, ShortCut.FUSED_ACCUMULATION, "differ"),
        (linear, "add_weight_gradient", lambda *_: None, ShortCut.FUSED_ACCUMULATION, "differ"),
    ],
)
def test_a_wrong_kernel_is_switched_off_and_the_gradient_stays_right(
    start, monkeypatch, capsys, module, name, fault, culprit, reason
):
    monkeypatch.setattr(module, name, fault)
    model = random_model("llama")
    expected = plain(model)
    others = [culprit] if culprit == ShortCut.FUSED_ACCUMULATION else []
    worker = start(model, ShortCut.VARIABLE_LENGTH, *others)
    assert [name for name, verdict in worker.short_cuts.items() if verdict != "on"] == [culprit]
    assert reason in worker.short_cuts[culprit]
    assert f"without {culprit}" in capsys.readouterr().err
    assert relative_error(learn(worker, model), expected) < 1e-5


def test_a_short_cut_that_fails_on_another_rank_is_off_here_too(start, monkeypatch):
    monkeypatch.setattr(
        ProcessGroup, "gather", lambda _, mine: [mine, "it fails" if mine is None else mine]
    )
    assert start(random_model("llama")).short_cuts == {"sliced loss": "it fails"}


def test_a_leaner_plan_drops_the_half_made_update(start):
    model = random_model("gpt_neox")
    expected, worker = plain(model), start(model)
    update = BATCHES.update(np.arange(8), worker.share)

    def one_pass_and_no_memory():
        yield next(iter(update.passes))
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        worker.learn(update._replace(passes=one_pass_and_no_memory()), 0)
    assert worker.replan(worker._path.plan.model_copy(update={"micro_batch": 2, "recompute": 2}))
    assert worker.share.micro_batch == 2
    assert relative_error(learn(worker, model), expected) < 1e-5
