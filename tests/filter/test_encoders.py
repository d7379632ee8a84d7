import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch.nn.functional import normalize
from transformers import AutoModel, AutoTokenizer

from llmmt import LlmmtError
from llmmt.models.encoders import sentences
from llmmt.models.encoders.folder import EncoderFolder, Head
from llmmt.models.encoders.loading import load_encoder
from llmmt.models.encoders.sentences import encoder_dtype

LONG = "The teacher " * 40


@pytest.fixture
def texts(pairs):
    return [*(side for pair in pairs[:60] for side in pair), LONG, "a [SEP] 😀", pairs[0].source]


def vectors(folder, texts, dtype=torch.float32, **options):
    encoder = load_encoder(EncoderFolder(str(folder), **options), dtype, torch.device("cpu"))
    return normalize(encoder.encode(texts).of(texts))


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def save_sentence_transformer(lealla, folder, pooling, *more, **options):
    transformer = modules.Transformer(str(lealla), max_seq_length=40)
    parts = [transformer, modules.Pooling(32, pooling), *more]
    SentenceTransformer(modules=parts, device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


def their_vectors(folder, texts):
    return normalize(
        SentenceTransformer(str(folder), device="cpu").encode(texts, convert_to_tensor=True)
    )


@pytest.mark.parametrize("onednn", [True, False])
def test_lealla_gives_its_pooler_output_and_not_the_mean(lealla, texts, monkeypatch, onednn):
    monkeypatch.setattr(sentences, "_TOKENIZED_AT_ONCE", 50)
    monkeypatch.setattr("llmmt.models.onednn._pays", lambda: onednn)
    options = {"padding": True, "truncation": True, "max_length": 96, "return_tensors": "pt"}
    inputs = AutoTokenizer.from_pretrained(lealla)(texts, **options)
    expected = normalize(AutoModel.from_pretrained(lealla)(**inputs).pooler_output)
    assert (vectors(lealla, texts) - expected).abs().max() < 1e-5
    assert (their_vectors(lealla, texts) - expected).abs().max() > 0.1


def test_batches_hold_each_text_once_and_no_padding(lealla, texts):
    encoder = load_encoder(EncoderFolder(str(lealla)), torch.float32, torch.device("cpu"))
    sizes, shares, pool = [], [], encoder._pool
    encoder._pool = lambda batch: sizes.append(len(batch.ids)) or pool(batch)
    encoder._batch_tokens = 500
    encoded = encoder.encode(texts * 2, shares.append)
    ids = AutoTokenizer.from_pretrained(lealla)(list(set(texts)), truncation=True, max_length=96)
    assert sum(sizes) == sum(map(len, ids.input_ids))
    assert all(500 <= size < 500 + 96 for size in sizes[:-1])
    assert sum(shares) == pytest.approx(1)
    assert encoded.truncated == {LONG}


def test_half_precision_is_for_the_gpu(lealla, texts):
    assert encoder_dtype("auto", torch.device("cuda")) == torch.float16
    assert encoder_dtype("auto", torch.device("cpu")) == torch.float32
    assert encoder_dtype("fp32", torch.device("cuda")) == torch.float32
    assert 0 < (vectors(lealla, texts, torch.float16) - vectors(lealla, texts)).abs().max() < 0.02


def test_every_tensor_follows_the_device(lealla, texts):
    encoder = load_encoder(EncoderFolder(str(lealla)), torch.float16, torch.device("meta"))
    found = encoder.encode(texts[:4]).of(texts[:4])
    assert (found.device.type, found.dtype, found.shape) == ("meta", torch.float32, (4, 32))


@pytest.mark.parametrize(
    ("pooling", "more", "options", "native"),
    [
        ("mean", [], {}, True),
        ("cls", [modules.Dense(32, 16), modules.Normalize()], {}, True),
        ("max", [], {}, False),
        ("cls", [modules.Dense(32, 16, activation_function=torch.nn.ReLU())], {}, False),
        ("mean", [], {"prompts": {"query": "The "}, "default_prompt_name": "query"}, False),
    ],
)
def test_any_sentence_transformer_gives_its_own_vectors(
    lealla, tmp_path, texts, pooling, more, options, native
):
    folder = save_sentence_transformer(lealla, tmp_path / "model", pooling, *more, **options)
    assert (EncoderFolder(str(folder)).head is not None) == native
    assert (vectors(folder, texts) - their_vectors(folder, texts)).abs().max() < 1e-5


def test_a_tokenizer_config_that_overrules_tokenizer_json_is_obeyed(lealla, tmp_path, texts):
    folder = save_sentence_transformer(lealla, tmp_path / "model", "mean")
    edit_json(folder / "tokenizer_config.json", do_lower_case=True)
    assert (vectors(folder, texts) - their_vectors(folder, texts)).abs().max() < 1e-5


def test_a_renamed_lealla_is_known_by_its_shape_and_other_poolings_are_not_guessed(
    lealla, tmp_path
):
    folder = shutil.copytree(lealla, tmp_path / "encoder")
    with pytest.raises(LlmmtError, match="pass --pooling"):
        EncoderFolder(str(folder)).head  # noqa: B018
    assert EncoderFolder(str(folder), "mean").head == Head("mean")
    edit_json(folder / "config.json", vocab_size=501_153, num_hidden_layers=24, hidden_size=256)
    assert EncoderFolder(str(folder)).is_lealla_large
    assert not EncoderFolder(str(folder), "mean").is_lealla_large
    edit_json(folder / "config.json", hidden_size=128)
    assert EncoderFolder(str(folder)).head == Head("pooler")
    assert not EncoderFolder(str(folder)).is_lealla_large


def test_weights_in_the_oldest_form_load(lealla, tmp_path, texts):
    folder = shutil.copytree(lealla, tmp_path / "LEALLA-large")
    tensors = load_file(lealla / "model.safetensors")
    old = {f"bert.{k}".replace("Norm.weight", "Norm.gamma"): v for k, v in tensors.items()}
    torch.save(old, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    (folder / "model.safetensors").unlink()
    assert torch.allclose(vectors(folder, texts), vectors(lealla, texts), atol=1e-6)


def test_a_missing_pooler_is_refused(lealla, tmp_path, texts):
    folder = shutil.copytree(lealla, tmp_path / "LEALLA-large")
    tensors = load_file(lealla / "model.safetensors")
    save_file({k: v for k, v in tensors.items() if "pooler" not in k}, folder / "model.safetensors")
    with pytest.raises(LlmmtError, match=r"lacks 'pooler\.dense\.weight'"):
        vectors(folder, texts)


def test_a_damaged_tokenizer_is_named(lealla, tmp_path, texts):
    folder = shutil.copytree(lealla, tmp_path / "LEALLA-large")
    (folder / "tokenizer.json").write_text("{}")
    with pytest.raises(LlmmtError, match=r"tokenizer\.json is damaged"):
        vectors(folder, texts)
