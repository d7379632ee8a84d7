"""Small random models in the layouts of released encoder-decoders."""

import io
import json
import shutil

import pytest
import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

FAMILIES = ["opus", "nllb", "m2m100", "mbart", "mbart50", "t5", "madlad"]
SHAPE = {"d_model": 16, "encoder_layers": 2, "decoder_layers": 2, "init_std": 0.4}
SHAPE |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "scale_embedding": True}
SHAPE |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_position_embeddings": 64}
T5_TASK = "translate English to Japanese: "
CODES = ["eng_Latn", "jpn_Jpan", "zho_Hans", "zho_Hant", "arb_Arab"]


@pytest.fixture(scope="session")
def opus(tmp_path_factory, trained):
    """Random weights in OPUS-MT's layout: its own ids, padding last, a bias, language tokens."""
    folder = tmp_path_factory.mktemp("opus")
    pieces = list(json.loads((trained / "vocab.json").read_text()))[:259:-1]
    tokens = ["</s>", "<unk>", ">>jpn<<", ">>kor<<", *pieces, "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    config = {"source_lang": "eng", "target_lang": "mul"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    for name in ("source.spm", "target.spm"):
        shutil.copy(trained / name, folder)
    pad = len(tokens) - 1
    ids = {"pad_token_id": pad, "decoder_start_token_id": pad, "forced_eos_token_id": None}
    torch.manual_seed(0)
    config = transformers.MarianConfig(
        vocab_size=len(tokens), activation_function="swish", **ids, **SHAPE
    )
    model = transformers.MarianMTModel(config)
    model.final_logits_bias[0, [0, pad]] = torch.tensor([4.0, 6.0])
    model.generation_config.bad_words_ids = [[pad]]
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def nllb(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("nllb")
    learnt = tokenizers.SentencePieceBPETokenizer()
    texts, specials = [x for pair in pairs for x in pair], ["<s>", "<pad>", "</s>", "<unk>"]
    learnt.train_from_iterator(texts, 400, special_tokens=specials, show_progress=False)
    bpe = json.loads(learnt.to_str())["model"]
    tokenizer = transformers.NllbTokenizer(
        bpe["vocab"], list(map(tuple, bpe["merges"])), extra_special_tokens=CODES
    )
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.M2M100Config(
        vocab_size=len(tokenizer), tie_word_embeddings=False, **SHAPE
    )
    model = transformers.M2M100ForConditionalGeneration(config)
    model.lm_head.weight.data[2] *= 2.5  # so that some outputs end
    model.save_pretrained(folder)
    return folder


def learn_pieces(file, pairs, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(side for pair in pairs for side in pair),
        model_writer=model,
        vocab_size=330,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        **options,
    )
    file.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(str(file))


def save_random(folder, config, tokenizer_class):
    """Outputs end now and then, as the end token's logit is doubled."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    model.lm_head.weight.data[config.eos_token_id] *= 2
    model.save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": tokenizer_class}))
    return folder


@pytest.fixture(scope="session")
def m2m100(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("m2m100")
    pieces = learn_pieces(folder / "sentencepiece.bpe.model", pairs)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *pieces.id_to_piece(list(range(len(pieces))))[:2:-1]]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    config = transformers.M2M100Config(
        vocab_size=len(tokens) + 108, tie_word_embeddings=False, **SHAPE
    )
    tags = {"additional_special_tokens": [f"__{c}__" for c in FAIRSEQ_LANGUAGE_CODES["m2m100"]]}
    (folder / "special_tokens_map.json").write_text(json.dumps(tags))
    return save_random(folder, config, "M2M100Tokenizer")


def save_mbart(folder, pairs, **options):
    size = len(learn_pieces(folder / "sentencepiece.bpe.model", pairs)) + 54
    config = transformers.MBartConfig(
        vocab_size=size, forced_eos_token_id=None, tie_word_embeddings=False, **SHAPE, **options
    )
    return save_random(folder, config, "MBartTokenizer")


@pytest.fixture(scope="session")
def mbart(tmp_path_factory, pairs):
    folder = save_mbart(tmp_path_factory.mktemp("mbart"), pairs)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def mbart50(tmp_path_factory, pairs):
    """As published: with no tokenizer.json, and the tokenizer's class named in config.json."""
    folder = tmp_path_factory.mktemp("mbart50")
    save_mbart(folder, pairs, decoder_start_token_id=2, tokenizer_class="MBart50Tokenizer")
    (folder / "tokenizer_config.json").write_text("{}")
    return folder


def save_t5(folder, pairs, pieces, **options):
    size = len(learn_pieces(folder / "spiece.model", [*pairs, (T5_TASK, "")], **pieces))
    shape = {"d_model": 16, "d_kv": 4, "d_ff": 32, "num_layers": 2, "num_heads": 3}
    config = transformers.T5Config(
        vocab_size=size, decoder_start_token_id=0, initializer_factor=4.0, **shape, **options
    )
    return save_random(folder, config, "T5Tokenizer")


@pytest.fixture(scope="session")
def t5(tmp_path_factory, pairs):
    tasks = {"translation_en_to_ja": {"prefix": T5_TASK}}
    pieces = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    return save_t5(tmp_path_factory.mktemp("t5"), pairs, pieces, task_specific_params=tasks)


@pytest.fixture(scope="session")
def madlad(tmp_path_factory, pairs):
    """With MADLAD's own head and special ids: 0 is unknown and starts the decoder, and 1 pads."""
    options = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    options |= {"pad_token_id": 1, "eos_token_id": 2}
    pieces = {"user_defined_symbols": ["<2en>", "<2ja>"]}
    folder = save_t5(tmp_path_factory.mktemp("madlad"), pairs, pieces, **options)
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = torch.randn_like(weights["shared.weight"]) / 4
    weights["lm_head.weight"][2] *= 2
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
    del config["scale_decoder_outputs"]
    (folder / "config.json").write_text(json.dumps(config))
    model = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    scored = [(model.id_to_piece(id_), model.get_score(id_)) for id_ in range(len(model))]
    converted = tokenizers.SentencePieceUnigramTokenizer(scored)
    converted.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 2)]
    )
    saved = json.loads(converted.to_str())
    saved["model"]["unk_id"] = 0
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "pad_token": "<s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def as_its_card_says(kind, folder):
    """For en-ja: the tokenizer, the words before a source, and `generate`'s options."""
    codes = {"nllb": ("eng_Latn", "jpn_Jpan"), "m2m100": ("en", "ja")}
    codes |= dict.fromkeys(["mbart", "mbart50"], ("en_XX", "ja_XX"))
    if kind not in codes:
        prefix = {"opus": ">>jpn<<", "t5": T5_TASK, "madlad": "<2ja> "}.get(kind, "")
        return transformers.AutoTokenizer.from_pretrained(folder), prefix, {}
    source, target = codes[kind]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, src_lang=source, tgt_lang=target)
    tag = tokenizer.convert_tokens_to_ids("__ja__" if kind == "m2m100" else target)
    return (
        tokenizer,
        "",
        {"decoder_start_token_id" if kind == "mbart" else "forced_bos_token_id": tag},
    )


def plain_loss(kind, folder, pairs):
    """The mean loss of a target token, from transformers' own tokenizer and forward pass."""
    tokenizer, prefix, opening = as_its_card_says(kind, folder)
    model, total, count = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder), 0, 0
    start = opening.get("decoder_start_token_id", model.config.decoder_start_token_id)
    for source, target in pairs:
        inputs = tokenizer(prefix + source, text_target=target, return_tensors="pt")
        labels = inputs.pop("labels")[:, : -1 if kind == "mbart" else None]
        shifted = torch.cat([torch.tensor([[start]]), labels[:, :-1]], dim=1)
        logits = model(**inputs, decoder_input_ids=shifted, use_cache=False).logits
        total += torch.nn.functional.cross_entropy(logits[0], labels[0], reduction="sum").item()
        count += labels.numel()
    return total / count
