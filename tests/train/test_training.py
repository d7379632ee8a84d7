import json
import math

import pytest
import torch
from peft import PeftModel
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import llmmt
from llmmt.corpus.pairs import write_pairs
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.train.schedule import Schedule
from llmmt.train.settings import TrainSettings
from tests.helpers import save_tiny_model
from tests.train import reference
from tests.train.reference import REVEAL_GRADIENT, flat, load, relative_error, revealed_gradient

CPU = torch.device("cpu")


def test_five_updates_equal_plain_clipped_adamw(tiny_llama, packed, tmp_path):
    settings = {"batch_size": 9, "micro_batch": 2, "max_steps": 5, "warmup": 2, "clip": 0.5}
    llmmt.pretrain(model=tiny_llama, data=packed, out=tmp_path, learning_rate=1e-2, **settings)
    model, examples = load(tiny_llama), reference.row_examples(packed)
    start = flat(model)
    groups = [
        {"params": [p for n, p in model.named_parameters() if "norm" not in n]},
        {"params": [p for n, p in model.named_parameters() if "norm" in n], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=0.1)
    for share in (0.5, 1, 1, 0.75, 0.25):
        reference.padded_loss(model, examples).backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5) > 0.5
        for group in optimizer.param_groups:
            group["lr"] = 1e-2 * share
        optimizer.step()
        optimizer.zero_grad()
    assert relative_error(flat(load(tmp_path)) - start, flat(model) - start) < 1e-4


@pytest.mark.parametrize(
    ("kind", "config", "options"),
    [
        ("gpt_neox", {}, {"recompute": 1}),
        ("llama", {}, {"micro_batch": 3}),
        ("mistral", {"sliding_window": 16}, {}),  # a window shorter than the examples
        ("granite", {"logits_scaling": 8.0}, {}),  # logits that the head alone does not give
        ("bloom", {}, {}),  # no positions, so no packing
    ],
)
def test_packed_sft_gives_the_gradient_of_padded_examples(
    kind, config, options, rinna_tokenizer, uneven_file, uneven_pairs, tmp_path
):
    model = save_tiny_model(tmp_path / "base", rinna_tokenizer, kind, **config)
    settings = {"langs": "en-ja", "directions": "en-ja", "method": "full"} | REVEAL_GRADIENT
    llmmt.sft(uneven_file, model=model, out=tmp_path / "out", **settings | options)
    expected = reference.plain_gradient(model, reference.prompted_examples(model, uneven_pairs))
    assert relative_error(revealed_gradient(model, tmp_path / "out"), expected) < 1e-5


def test_bf16_gives_nearly_the_fp32_gradient(tiny_neox, packed, tmp_path):
    settings = {"batch_size": 9, "micro_batch": 2, "precision": "bf16"} | REVEAL_GRADIENT
    llmmt.pretrain(model=tiny_neox, data=packed, out=tmp_path, **settings)
    expected = reference.plain_gradient(tiny_neox, reference.row_examples(packed))
    assert relative_error(revealed_gradient(tiny_neox, tmp_path), expected) < 0.03


def test_the_result_is_the_update_of_lowest_dev_loss(tiny_neox, uneven_file, pairs, tmp_path):
    write_pairs(tmp_path / "dev.tsv", pairs[100:130])
    settings = {"langs": "en-ja", "directions": "en-ja", "dev": tmp_path / "dev.tsv"}
    settings |= {"method": "full", "learning_rate": 0.05, "max_steps": 40, "eval_every": 4}
    results = llmmt.sft(uneven_file, model=tiny_neox, out=tmp_path / "out", **settings).results
    losses = [point["dev_loss"] for point in results["details"]["curve"]]
    assert min(losses) < losses[-1] - 0.1, "the run must overfit for this to show anything"
    examples = reference.prompted_examples(tiny_neox, pairs[100:130])
    loss = reference.padded_loss(load(tmp_path / "out"), examples).item()
    assert loss == pytest.approx(min(losses), rel=1e-5)
    logged = EventAccumulator(str(tmp_path / "out/logs")).Reload()
    assert [e.value for e in logged.Scalars("dev/dev_loss")] == pytest.approx(
        [results["dev_loss_before"], *losses]
    )
    assert len(logged.Scalars("train/tokens_per_second")) == 40


def test_lora_is_an_ordinary_peft_folder_tied_to_its_base(
    rinna_tokenizer, corpus_file, pairs, tmp_path
):
    base = save_tiny_model(tmp_path / "base", rinna_tokenizer)
    write_pairs(tmp_path / "dev.tsv", pairs[:20])
    settings = {"langs": "en-ja", "directions": "en-ja", "dev": tmp_path / "dev.tsv"}
    settings |= {"max_steps": 4, "learning_rate": 0.02, "recompute": 2}
    results = llmmt.sft(corpus_file, model=base, out=tmp_path / "out", **settings).results
    assert results["dev_overlap"] >= 20
    assert results["examples en-ja"] == 400 - results["dev_overlap"]
    assert results["trained_parameters"] == 2 * 16 * (32 + 3 * 32)
    examples = reference.prompted_examples(base, pairs[:20])
    adapted = PeftModel.from_pretrained(load(base), tmp_path / "out")
    assert reference.padded_loss(adapted, examples).item() == pytest.approx(results["dev_loss"])
    assert results["dev_loss"] < reference.padded_loss(load(base), examples).item() - 0.01
    assert (tmp_path / "out/spiece.model").read_bytes() == (base / "spiece.model").read_bytes()

    save_tiny_model(base, rinna_tokenizer, initializer_range=0.5)
    with pytest.raises(llmmt.LlmmtError, match="has changed since"):
        load_causal_lm(ModelFolder(str(tmp_path / "out")), torch.float32, CPU)


def test_a_tiny_model_learns_to_translate_and_is_chosen_by_chrf(tiny_llama, pairs, tmp_path):
    write_pairs(tmp_path / "few.tsv", pairs[:8])
    settings = {"langs": "en-ja", "dev": tmp_path / "few.tsv", "overlap": "count", "select": "chrf"}
    settings |= {"method": "full", "learning_rate": 0.02, "warmup": 20, "max_steps": 200}
    settings |= {"eval_every": 100, "prompts": ["en-ja={source} =", "ja-en={source}\\n"]}
    done = llmmt.sft(tmp_path / "few.tsv", model=tiny_llama, out=tmp_path / "out", **settings)
    assert done.results["chrf"] == pytest.approx(100)
    sources, targets = map(list, zip(*pairs[:8], strict=True))
    translator = llmmt.Translator(tmp_path / "out", langs="en-ja")
    assert translator(sources) == targets
    assert translator(targets, langs="ja-en") == sources


def test_weights_replay_snapshots_and_forgetting(tiny_neox, packed, corpus_file, tmp_path):
    llmmt.pack_text(corpus_file, tokenizer=tiny_neox, length=200, out=tmp_path / "mono")
    settings = {"data": [packed, packed], "weights": [2, 1 / 3], "dev": packed, "batch_size": 14}
    settings |= {"replay": tmp_path / "mono", "replay_share": 0.25, "mono_dev": tmp_path / "mono"}
    out = tmp_path / "out"
    results = llmmt.pretrain(model=tiny_neox, out=out, snapshot_every=1, **settings).results
    assert (results["rows_an_epoch"], results["updates"]) == (18 + 3 + 7, 2)
    mono = reference.row_examples(tmp_path / "mono")
    for model, name in ((tiny_neox, "mono_loss_before"), (out, "mono_loss")):
        assert reference.padded_loss(load(model), mono).item() == pytest.approx(results[name], 1e-5)
    assert torch.equal(flat(load(out / "snapshots/step-2")), flat(load(out)))
    assert not torch.equal(flat(load(out / "snapshots/step-1")), flat(load(out)))


def test_the_models_dropout_is_active_unless_replaced(dropout_neox, packed, tmp_path):
    expected = reference.plain_gradient(dropout_neox, reference.row_examples(packed))
    for name, dropout in (("own", None), ("none", 0)):
        settings = {"batch_size": 9, "dropout": dropout} | REVEAL_GRADIENT
        llmmt.pretrain(model=dropout_neox, data=packed, out=tmp_path / name, **settings)
    assert relative_error(revealed_gradient(dropout_neox, tmp_path / "own"), expected) > 0.05
    assert relative_error(revealed_gradient(dropout_neox, tmp_path / "none"), expected) < 1e-5


def test_loading_takes_the_asked_precision_and_keeps_rotary_frequencies_exact(tiny_neox):
    assert json.loads((tiny_neox / "config.json").read_text())["dtype"] == "float16"
    for dtype in (torch.float32, torch.bfloat16):
        model = load_causal_lm(ModelFolder(str(tiny_neox)), dtype, CPU)
        assert {p.dtype for p in model.parameters()} == {dtype}
        assert model.gpt_neox.rotary_emb.inv_freq.dtype == torch.float32


def test_each_epoch_has_every_example_once_in_a_new_order():
    schedule = Schedule(TrainSettings(batch_size=4, epochs=2), examples=10)
    first, second = (
        [i % 10 for s in r for i in schedule.examples(s)] for r in ([0, 1, 2], [3, 4, 5])
    )
    assert schedule.total == 6
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_inverse_square_root_after_one_percent_of_warm_up():
    schedule = Schedule(TrainSettings(max_steps=1000, schedule="inverse-sqrt", learning_rate=1), 5)
    rates = [schedule.learning_rate(step) for step in (0, 9, 40, 999)]
    assert rates == pytest.approx([0.1, 1, 0.5, math.sqrt(10 / 999)])


def test_rows_of_another_tokenizer_or_too_long_are_refused(tiny_neox, corpus_file, tmp_path):
    cases = {"not that of": ("EleutherAI/pythia-70m", 64), "takes only 256": (tiny_neox, 512)}
    for message, (tokenizer, length) in cases.items():
        llmmt.pack(
            corpus_file, langs="en-ja", tokenizer=tokenizer, length=length, out=tmp_path / "r"
        )
        with pytest.raises(llmmt.LlmmtError, match=message):
            llmmt.pretrain(model=tiny_neox, data=tmp_path / "r", out=tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["r"]


def test_warm_up_stable_decay():
    schedule = Schedule(TrainSettings(max_steps=1000, schedule="wsd", learning_rate=1), 5)
    rates = [schedule.learning_rate(step) for step in (4, 10, 800, 900, 999)]
    assert rates == pytest.approx([0.5, 1, 1, 0.5, 0.005])


def test_muon_equals_pytorchs_on_the_blocks_and_adamw_elsewhere(tiny_llama, packed, tmp_path):
    settings = {"batch_size": 9, "max_steps": 3, "warmup": 3, "clip": 0, "optimizer": "muon"}
    llmmt.pretrain(model=tiny_llama, data=packed, out=tmp_path, learning_rate=3e-3, **settings)
    model, examples = load(tiny_llama), reference.row_examples(packed)
    start, named = flat(model), dict(model.named_parameters())
    blocks, norms = ([p for n, p in named.items() if part in n] for part in ("proj", "norm"))
    others = [{"params": [model.lm_head.weight]}, {"params": norms, "weight_decay": 0}]
    optimizers = [
        torch.optim.Muon(blocks, nesterov=False, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, betas=(0.9, 0.95), weight_decay=0.1),
    ]
    for rate in (1e-3, 2e-3, 3e-3):
        reference.padded_loss(model, examples).backward()
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
            optimizer.zero_grad()
    # PyTorch orthogonalises in bf16, even on the CPU.
    assert relative_error(flat(load(tmp_path)) - start, flat(model) - start) < 0.02
