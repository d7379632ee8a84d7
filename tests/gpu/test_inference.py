"""Decoding against `generate`, and the encoders and COMET against transformers."""

from copy import deepcopy

import pytest
import torch
from tokenizers import Tokenizer
from torch.nn.functional import normalize
from transformers import AutoModel, MarianConfig, MarianMTModel

import llmmt
from llmmt.decode.causal.choice import causal_decoder
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.search import Search
from llmmt.decode.seq2seq.backend import GenerationDefaults
from llmmt.decode.seq2seq.engine import seq2seq_decoder
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.similarity import Similarity
from llmmt.models.encoders.folder import EncoderFolder
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.stages.doctor import plain, random_models
from tests.decode.reference import STOPS, decode, generate_alone, uneven_requests
from tests.train.reference import load


@pytest.fixture(scope="module", params=["neox", "llama"])
def lively(request, causal_lm):
    """Weights large enough for every token of a prompt to matter."""
    return causal_lm(request.param, initializer_range=0.06)


@pytest.fixture
def replays(monkeypatch):
    """The CUDA graphs that are replayed."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: seen.append(id(g)) or replay(g))
    return seen


@pytest.fixture
def engine(lively, device, replays):
    """Makes the decoder that a job would get, and checks that it used its short cuts."""
    made = []

    def make(dtype, rows):
        made.append(causal_decoder(load_causal_lm(ModelFolder(str(lively)), dtype, device), rows))
        replays.clear()  # those of the check at start-up
        return made[-1]

    yield make
    assert all(isinstance(decoder, CausalEngine) for decoder in made)
    assert bool(replays) == (device.type == "cuda")


@pytest.mark.parametrize("beam", [1, 4])
def test_fp32_decoding_equals_generate(lively, engine, beam):
    requests, model = uneven_requests(24), load(lively)
    found = decode(engine(torch.float32, 20), requests, Search(beam))
    assert found == [[generate_alone(model, x, STOPS, num_beams=beam)] for x in requests]


@torch.no_grad()
def log_probabilities(model, request, output):
    """Of each token of `output`, and of the best token in its place."""
    logits = model(torch.tensor([request.prompt + output])).logits[0, len(request.prompt) - 1 : -1]
    scores = logits.log_softmax(-1)
    return scores[range(len(output)), output], scores.max(-1).values


def test_bf16_greedy_decoding_takes_fp32s_best_token_or_its_near_equal(lively, engine):
    requests, model = uneven_requests(100), load(lively)
    found = decode(engine(torch.bfloat16, 80), requests, Search())
    for request, (output,) in zip(requests, found, strict=True):
        taken, best = log_probabilities(model, request, output)
        assert (best - taken).max() < 0.15


def test_bf16_beam_search_finds_outputs_as_good_as_generates(lively, engine):
    requests, model, gaps = uneven_requests(24), load(lively), []
    found = decode(engine(torch.bfloat16, 80), requests, Search(4))
    for request, (output,) in zip(requests, found, strict=True):
        theirs = generate_alone(model, request, STOPS, num_beams=4)
        ours, best = (log_probabilities(model, request, x)[0].mean() for x in (output, theirs))
        gaps.append(best - ours)
    assert torch.stack(gaps).mean() < 0.03


def test_samples_follow_the_truncated_distribution(lively, engine):
    request, count = uneven_requests(1)[0]._replace(limit=6), 1000
    (samples,) = decode(
        engine(torch.float32, count), [request], Search(samples=count, epsilon=5e-3)
    )
    chances = load(lively)(torch.tensor([request.prompt])).logits[0, -1].softmax(-1).detach()
    chances[chances < 5e-3] = 0
    drawn = torch.tensor([ids[0] for ids in samples]).bincount(minlength=len(chances)) / count
    assert (drawn - chances / chances.sum()).abs().max() < 0.05


def test_translating_on_every_card_equals_one_line_at_a_time(lively, pairs):
    sources = [pair.source for pair in pairs[:6]]
    translate = llmmt.Translator(lively, langs="en-ja", precision="fp32")
    together = translate(sources)
    assert together == [translate([source])[0] for source in sources]
    assert len(set(together)) > 1


@pytest.mark.parametrize("beam", [1, 4])
def test_the_transformers_search_equals_generate(device, beam):
    shape = {
        "d_model": 128,
        "encoder_ffn_dim": 256,
        "decoder_ffn_dim": 256,
        "init_std": 0.3,
        "scale_embedding": True,
    }
    shape |= {"encoder_layers": 2, "encoder_attention_heads": 2, "vocab_size": 320}
    shape |= {"decoder_layers": 2, "decoder_attention_heads": 2, "forced_eos_token_id": None}
    torch.manual_seed(0)
    model = MarianMTModel(MarianConfig(**shape, pad_token_id=1, decoder_start_token_id=1)).eval()
    defaults = GenerationDefaults(beam, start_id=1, banned=[], renormalises=False, forced=0)
    requests, expected = uneven_requests(12), []
    found = decode(seq2seq_decoder(deepcopy(model).to(device), defaults), requests, Search(beam))
    for prompt, limit in requests:
        options = {"num_beams": beam, "max_new_tokens": limit, "eos_token_id": sorted(STOPS)}
        expected.append(model.generate(torch.tensor([prompt]), **options)[:, 1:].tolist())
    assert found == expected
    assert len({id_ for (output,) in expected for id_ in output}) > 10


@pytest.fixture
def half(device):
    """The precision that gives fp16: a GPU's default."""
    return "auto" if device.type == "cuda" else "fp16"


@pytest.mark.parametrize("pooling", ["pooler", "mean"])
def test_fp16_cosines_are_near_transformers(tmp_path, texts, pairs, half, pooling, capsys):
    shape = random_models.BERT | {"initializer_range": 0.06, "num_attention_heads": 8}
    folder = random_models.save_encoder(tmp_path, texts, shape)
    model = AutoModel.from_pretrained(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    @torch.no_grad()
    def vector(text):
        output = model(torch.tensor([tokenizer.encode(text).ids]))
        return normalize(output.pooler_output if pooling == "pooler" else output[0].mean(1))[0]

    encoder = EncoderFolder(str(folder), pooling)
    exact, rounded = (Similarity(encoder, x).cosines(pairs[:60]) for x in ("fp32", half))
    expected = [float(vector(source) @ vector(target)) for source, target in pairs[:60]]
    assert exact == pytest.approx(expected, abs=2e-5)
    assert rounded == pytest.approx(expected, abs=2e-3)
    assert (rounded != exact).any()
    assert "fp16 off" not in capsys.readouterr().err


def test_fp16_comet_is_near_transformers(tmp_path, texts, half):
    encoder = random_models.save_encoder(tmp_path / "xlm-r", texts, random_models.XLM_ROBERTA)
    folder = random_models.save_comet(tmp_path / "comet", encoder)
    sides = texts[:30], texts[31:61], [" ".join(texts[100 : 101 + n]) for n in range(30)]
    metrics = [Comet(str(folder), precision=precision) for precision in ("fp32", half)]
    exact, rounded = (x.measure(sides[0], [sides[2]], [sides[1]])[0][1] for x in metrics)
    expected = 100 * plain.comet_scores(folder, encoder, list(map(Segment, *sides))).numpy()
    assert exact == pytest.approx(expected, abs=1e-3)
    assert rounded == pytest.approx(expected, abs=0.02 * float(expected.std()))
    assert metrics[1].signature.endswith("precision:fp16")
