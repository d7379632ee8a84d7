"""The loss of each kind of model, against the model's own."""

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from llmmt.models import head_loss
from llmmt.models.fast import blocks_of
from llmmt.models.objective import NextTokenLoss
from llmmt.models.size import ModelSize
from tests.train.reference import flat_gradient, random_model, relative_error

IDS = torch.randint(4, 96, (2, 10), generator=torch.Generator().manual_seed(0))


def loss_of(objective, ids, lengths=(10, 10)):
    picks = torch.cat([row * ids.shape[1] + torch.arange(n - 1) for row, n in enumerate(lengths)])
    return objective(ids, picks, ids.flatten()[picks + 1]) / len(picks)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("gemma2", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": None}),
        ("gemma2", {"final_logit_softcapping": 3.0, "attn_logit_softcapping": 5.0}),
        ("granite", {"logits_scaling": 4.0}),
        ("cohere", {"logit_scale": 0.125}),
    ],
)
def test_models_that_scale_or_cap_their_logits_keep_the_sliced_loss(kind, config, monkeypatch):
    monkeypatch.setattr(head_loss, "slice_tokens", lambda *_: 7)
    model = random_model(kind, **config)
    expected = model(input_ids=IDS, labels=IDS).loss
    expected_gradient = flat_gradient(model, expected)
    objective = NextTokenLoss(model, 10)
    for is_fused in (True, False):
        objective.head_loss.is_fused = is_fused
        loss = loss_of(objective, IDS)
        torch.testing.assert_close(loss, expected)
        assert relative_error(flat_gradient(model, loss), expected_gradient) < 1e-5


def test_a_head_of_several_layers_is_left_to_the_model_and_the_plan_knows():
    model = random_model("roberta", is_decoder=True)
    assert not ModelSize.of(model).slices_logits
    assert ModelSize.of(random_model("granite")).slices_logits
    objective = NextTokenLoss(model, 10)
    assert objective.head_loss is None
    torch.testing.assert_close(loss_of(objective, IDS), model(input_ids=IDS, labels=IDS).loss)


def test_an_adapter_on_the_head_is_trained_through_slices(monkeypatch):
    from peft import LoraConfig, get_peft_model

    monkeypatch.setattr(head_loss, "slice_tokens", lambda *_: 7)
    model = random_model("llama")
    get_peft_model(model, LoraConfig(target_modules=["lm_head"], init_lora_weights=False))
    expected = flat_gradient(model, model(input_ids=IDS, labels=IDS).loss)
    objective, rows = NextTokenLoss(model, 10), []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    assert relative_error(flat_gradient(model, loss_of(objective, IDS)), expected) < 1e-5
    assert max(rows) <= 7


def test_experts_keep_their_balancing_loss_and_padding_has_no_part_in_it():
    config = {"num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 1.0}
    model = random_model("mixtral", **config).train()
    is_real = torch.arange(10) < torch.tensor([[10], [4]])
    own = model(input_ids=IDS, attention_mask=is_real, labels=IDS.masked_fill(~is_real, -100))
    expected = flat_gradient(model, own.loss)
    loss = loss_of(NextTokenLoss(model, 10).train(), IDS, lengths=(10, 4))
    torch.testing.assert_close(loss, own.loss - own.aux_loss)
    assert relative_error(flat_gradient(model, loss), expected) < 1e-5


def test_the_blocks_of_a_vision_tower_are_left_alone():
    shape = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    text, vision = shape | {"num_hidden_layers": 2}, shape | {"num_hidden_layers": 3}
    with torch.device("meta"):
        config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
        model = AutoModelForCausalLM.from_config(config)
    assert blocks_of(model) == list(model.model.language_model.layers)
