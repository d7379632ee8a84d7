"""fairseq's checkpoints, against a Transformer made of torch's own layers."""

import io
import math
import sys
from argparse import Namespace
from pathlib import Path
from types import ModuleType

import pytest
import sentencepiece
import torch
import transformers
from torch import nn

import llmmt
from llmmt.convert.fairseq import read_checkpoint
from llmmt.decode.loading import open_backend
from llmmt.models.folders import ModelFolder
from llmmt.runtime.errors import LlmmtError
from tests.nmt.families import plain_loss

WIDTH = 16
pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


class Reference(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        options = {"dim_feedforward": 24, "dropout": 0, "batch_first": True}
        self.encoder = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 2, **options) for _ in "12")
        self.decoder = nn.ModuleList(nn.TransformerDecoderLayer(WIDTH, 2, **options) for _ in "12")
        self.tables = nn.ParameterList(torch.empty(n, WIDTH) for n in (*sizes, sizes[1]))
        for name, parameter in self.named_parameters():
            nn.init.normal_(parameter, float("norm" in name and "weight" in name), 0.1)
            if parameter.ndim == 2:
                nn.init.normal_(parameter, 0, 0.3)

    def embed(self, ids, table):
        rates = 10000 ** (-torch.arange(WIDTH // 2) / (WIDTH // 2 - 1))
        angles = torch.arange(2, 2 + len(ids))[:, None] * rates
        return (table[ids] * math.sqrt(WIDTH) + torch.cat([angles.sin(), angles.cos()], 1))[None]

    def forward(self, source, target):
        memory, hidden = self.embed(source, self.tables[0]), self.embed(target, self.tables[1])
        for layer in self.encoder:
            memory = layer(memory)
        for layer in self.decoder:
            hidden = layer(
                hidden, memory, nn.Transformer.generate_square_subsequent_mask(len(target))
            )
        return hidden[0] @ self.tables[2].T

    def fairseq_state(self, fused):
        names = ["encoder.embed_tokens.weight", "decoder.embed_tokens.weight"]
        names.append("decoder.embed_out" if fused else "decoder.output_projection.weight")
        state = {name: table.data for name, table in zip(names, self.tables, strict=True)}
        for stack, norms in (
            ("encoder", ["self_attn"]),
            ("decoder", ["self_attn", "encoder_attn"]),
        ):
            state[f"{stack}.version"] = state[f"{stack}.embed_positions._float_tensor"] = (
                torch.ones(1)
            )
            for name, value in getattr(self, stack).state_dict().items():
                name = name.replace("multihead_attn", "encoder_attn").replace("linear", "fc")
                for number, norm in enumerate([*norms, "final"], 1):
                    name = name.replace(f".norm{number}", f".{norm}_layer_norm")
                name = f"{stack}.layers.{name}"
                if "in_proj" in name and not fused:
                    for n, letter in enumerate("qkv"):
                        part = value[n * WIDTH : (n + 1) * WIDTH]
                        state[name.replace("in_proj_", f"{letter}_proj.")] = part
                else:
                    state[name] = value
        return state


@pytest.fixture
def release(tmp_path, pairs):
    """Dictionaries and pieces, the reference, and a function that imports a checkpoint of it."""
    tables = []
    for code, texts in zip(("en", "ja"), zip(*pairs, strict=True), strict=True):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=model, hard_vocab_limit=False, minloglevel=2
        )
        (tmp_path / f"{code}.model").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        words = sorted(pieces.id_to_piece(list(range(3, len(pieces)))))
        (tmp_path / f"dict.{code}.txt").write_text("".join(f"{w} 1\n" for w in words), "utf-8")
        tables.append(["<s>", "<pad>", "</s>", "<unk>", *words])
    torch.manual_seed(0)
    reference = Reference(list(map(len, tables)))

    def run(fused=True, extra=None, arguments=None, weights=None, order=("en", "ja")):
        args = {"source_lang": "en", "target_lang": "ja", **(arguments or {})}
        for stack in ("encoder", "decoder"):
            args |= {f"{stack}_layers": 2, f"{stack}_attention_heads": 2}
            args |= {f"{stack}_embed_dim": WIDTH, f"{stack}_ffn_embed_dim": 24}
        checkpoint = {"args": Namespace(**args), "model": reference.fairseq_state(fused)}
        checkpoint["model"] |= weights or {}
        with pytest.MonkeyPatch.context() as patch:  # fairseq exists only while saving
            meters = ModuleType("fairseq.meters")
            meters.AverageMeter = type("AverageMeter", (), {"__module__": "fairseq.meters"})
            patch.setitem(sys.modules, "fairseq", ModuleType("fairseq"))
            patch.setitem(sys.modules, "fairseq.meters", meters)
            meter = meters.AverageMeter()
            meter.count = 3
            checkpoint["extra_state"] = {"train_meters": {"loss": meter}, "extra": extra}
            torch.save(checkpoint, tmp_path / "big.pt", _use_new_zipfile_serialization=not fused)
        pieces = [tmp_path / f"{code}.model" for code in order]
        llmmt.nmt_import(tmp_path / "big.pt", langs="en-ja", pieces=pieces, out=tmp_path / "model")
        return tmp_path / "model"

    return tables, reference, run


@pytest.mark.parametrize("fused", [True, False])
def test_an_import_gives_the_logits_of_the_reference(release, fused):
    _, reference, run = release
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(run(fused))
    source, target = torch.tensor([9, 30, 7, 11, 2]), torch.tensor([2, 40, 5, 18])
    found = model(input_ids=source[None], decoder_input_ids=target[None], use_cache=False).logits
    torch.testing.assert_close(found[0], reference(source, target), atol=1e-4, rtol=1e-4)


def test_an_import_translates_through_its_dictionaries(release, pairs, tmp_path):
    (source_tokens, target_tokens), reference, run = release
    folder, sources = run(), [pair.source for pair in pairs[:3]]
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "en.model"))
    expected = []
    for text in sources:
        source, target = [*map(source_tokens.index, pieces.encode(text, out_type=str)), 2], [2]
        while len(target) <= 32 and 2 not in target[1:]:
            logits = reference(torch.tensor(source), torch.tensor(target))[-1]
            target.append(int(logits.index_fill(0, torch.tensor(1), -math.inf).argmax()))
        words = [target_tokens[id_] for id_ in target if id_ > 2]
        expected.append("".join(words).replace("▁", " ").strip())
        assert transformers.AutoTokenizer.from_pretrained(folder).encode(text) == source
    greedy = {"langs": "en-ja", "beam": 1, "length_ratio": 0.01}
    assert llmmt.Translator(folder, **greedy)(sources) == expected

    assert len(set(expected)) > 1
    assert open_backend(ModelFolder(str(folder)), "fp32", None).default_beam == 6

    pytest.importorskip("ctranslate2")
    llmmt.export(model=str(folder), format="ctranslate2", out=tmp_path / "export")
    assert llmmt.Translator(tmp_path / "export", **greedy)(sources) == expected


def test_what_cannot_be_imported_faithfully_is_refused(release):
    *_, run = release
    for options, message in [
        ({"extra": Path("any object")}, "read safely"),
        ({"arguments": {"decoder_normalize_before": True}}, "decoder_normalize_before"),
        ({"weights": {"encoder.layernorm_embedding.weight": torch.ones(16)}}, "layernorm_embed"),
        ({"weights": {"encoder.embed_tokens.weight": torch.ones(9, 16)}}, "came with it"),
        ({"arguments": {"source_lang": "ja", "target_lang": "en"}}, "translates ja-en"),
        ({"order": ("ja", "en")}, "lacks most tokens"),
        ({"arguments": {"layer_wise_attention": True}}, "layer_wise_attention"),
    ]:
        with pytest.raises(LlmmtError, match=message):
            run(**options)


@pytest.mark.parametrize("fused", [True, False])
def test_a_download_that_broke_off_is_refused(release, tmp_path, fused):
    release[2](fused)
    whole = (tmp_path / "big.pt").read_bytes()
    for size in [*range(0, 600, 3), *range(600, len(whole), 997)]:
        (tmp_path / "cut.pt").write_bytes(whole[:size])
        with pytest.raises(LlmmtError, match="download it again"):
            read_checkpoint(tmp_path / "cut.pt")


def test_an_import_translates_in_bf16(release, pairs):
    folder, sources = release[2](), [pair.source for pair in pairs[:8]]
    options = {"langs": "en-ja", "beam": 1, "length_ratio": 0.01}
    exact, rounded = (
        llmmt.Translator(folder, precision=precision, **options)(sources)
        for precision in ("fp32", "bf16")
    )
    assert sum(a[:3] == b[:3] for a, b in zip(exact, rounded, strict=True)) >= 6


def test_an_import_can_be_fine_tuned(release, pairs, tmp_path):
    folder, tuned = release[2](), tmp_path / "tuned"
    job = {"langs": "en-ja", "max_steps": 4, "batch_size": 8, "learning_rate": 3e-3}
    results = llmmt.nmt_train(pairs[:32], dev=pairs[50:54], model=folder, out=tuned, **job).results
    after = plain_loss("fsmt", tuned, pairs[50:54])
    assert results["dev_loss"] == pytest.approx(after, rel=1e-4)
    assert after < plain_loss("fsmt", folder, pairs[50:54])
