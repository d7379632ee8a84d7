import math
from collections import Counter

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from llmmt.decode.causal import engine, generate
from llmmt.decode.causal.engine import COVERED, CausalEngine
from llmmt.decode.causal.generate import Generate, causal_decoder
from llmmt.decode.causal.kv_cache import KVCache
from llmmt.decode.causal.probe import UnsupportedAttention
from llmmt.decode.search import Request, Search
from llmmt.runtime.errors import LlmmtError
from tests.decode.reference import STOPS, decode, generate_alone, uneven_requests


@pytest.fixture(scope="module", params=["gpt_neox", "llama"])
def model(request, lively, load):
    return load(lively(request.param))


@pytest.fixture(autouse=True)
def dirty_memory(monkeypatch):
    """Fresh memory may hold anything."""
    new_layer = KVCache._new_layer
    monkeypatch.setattr(KVCache, "_new_layer", lambda self: new_layer(self).fill_(math.nan))


@pytest.mark.parametrize(("beam", "penalty"), [(1, 1.0), (4, 1.0), (3, 0.5)])
def test_equals_generate_whatever_the_batch_and_order(model, beam, penalty):
    requests, search = uneven_requests(20), Search(beam, penalty)
    options = {"num_beams": beam, "length_penalty": penalty} if beam > 1 else {}
    expected = [[generate_alone(model, request, STOPS, **options)] for request in requests]
    assert {output[-1] in STOPS for (output,) in expected} == {True, False}
    for rows in (1, 9, 64):
        assert decode(CausalEngine(model, rows), requests, search) == expected
    assert decode(CausalEngine(model, 9), requests[::-1], search) == expected[::-1]
    assert decode(CausalEngine(model), requests[:1], search) == expected[:1]
    assert decode(Generate(model, 9), requests, search) == expected


@pytest.mark.parametrize("kind", COVERED)
def test_every_covered_architecture_equals_generate(lively, load, kind):
    model, requests = load(lively(kind, sliding_window=None, pad_token_id=1)), uneven_requests(5)
    decoder = causal_decoder(model, 3)
    assert isinstance(decoder, CausalEngine)
    assert decode(decoder, requests, Search()) == [
        [generate_alone(model, request, STOPS)] for request in requests
    ]


@pytest.mark.parametrize(("kind", "options"), [("mistral", {"sliding_window": 8}), ("gpt2", {})])
def test_others_go_through_generate_without_the_models_own_options(lively, load, kind, options):
    model = load(lively(kind, **options))
    requests = [*uneven_requests(5), Request([9] * 250, 6)]  # the last fills every position
    expected = [[generate_alone(model, request, STOPS)] for request in requests]
    model.generation_config.update(do_sample=True, repetition_penalty=5.0, no_repeat_ngram_size=1)
    assert decode(causal_decoder(model), requests, Search()) == expected
    assert model.generation_config.repetition_penalty == 5.0


def test_generate_halves_a_batch_that_runs_out_of_memory(model, monkeypatch):
    requests, plain, room, tried = uneven_requests(12), model.generate, 3, []
    expected = [[generate_alone(model, request, STOPS)] for request in requests]

    def within_room(input_ids, **options):
        tried.append(len(input_ids))
        if len(input_ids) > room:
            raise torch.OutOfMemoryError
        return plain(input_ids=input_ids, **options)

    monkeypatch.setattr(model, "generate", within_room)
    assert decode(Generate(model), requests, Search()) == expected
    assert tried == [12, 6, 3, 3, 3, 3]
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        decode(Generate(model), requests, Search())


def test_config_keys_that_the_model_ignores_are_ignored(lively, load):
    model, requests = load(lively("gpt_neox", num_key_value_heads=1)), uneven_requests(3)
    decoder = causal_decoder(model)
    assert isinstance(decoder, CausalEngine)
    assert decode(decoder, requests, Search()) == [
        [generate_alone(model, request, STOPS)] for request in requests
    ]


@pytest.mark.parametrize(
    "argument", [{"sliding_window": 4}, {"softcap": 1.0}, {"is_causal": False}]
)
def test_an_unknown_attention_argument_is_never_ignored(lively, load, capsys, argument):
    model = load(lively("llama"))
    model.model.layers[1].self_attn.register_forward_pre_hook(
        lambda module, args, kwargs: (args, kwargs | argument), with_kwargs=True
    )
    with pytest.raises(UnsupportedAttention):
        CausalEngine(model)
    assert isinstance(causal_decoder(model), Generate)
    assert next(iter(argument)) in capsys.readouterr().err
    assert model.config._attn_implementation == "sdpa"


def test_generate_keeps_few_beam_candidates_under_many_stop_tokens(model, monkeypatch):
    stops, requests, kept = frozenset(range(3, 250)), uneven_requests(6), []
    expected = [[generate_alone(model, request, stops, num_beams=3)] for request in requests]
    has_stopped = generate._StopTokens.has_stopped
    monkeypatch.setattr(
        generate._StopTokens,
        "has_stopped",
        lambda self, rows, scores: kept.append(len(rows)) or has_stopped(self, rows, scores),
    )
    assert decode(Generate(model, 3), requests, Search(beam=3), stops) == expected
    assert max(kept) == 3 * (3 + 1)


def test_no_token_is_computed_twice_or_for_padding(model):
    requests, decoder, seen = uneven_requests(20), CausalEngine(model, 8), []
    hook = model.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: seen.append(inputs[0].numel())
    )
    outputs = decode(decoder, requests, Search())
    hook.remove()
    own = sum(len(r.prompt) - 4 + len(out) - 1 for r, (out,) in zip(requests, outputs, strict=True))
    assert sum(seen) == 4 + own


def test_scarce_memory_holds_more_rows_as_sentences_get_shorter(model, monkeypatch):
    requests = [*uneven_requests(2, longest=200, seed=5), *uneven_requests(30, longest=8)]
    expected = decode(CausalEngine(model), requests, Search(beam=2))
    sizes, widen = [], KVCache.widen

    def watched(cache, slots, length):
        widen(cache, slots, length)
        sizes.append((slots, sum(layer.nbytes for layer in cache.layers)))

    monkeypatch.setattr(KVCache, "widen", watched)
    monkeypatch.setattr(engine, "free_memory", lambda device: 400_000)
    assert decode(CausalEngine(model), requests, Search(beam=2)) == expected
    assert sizes
    assert all(size <= 400_000 for _, size in sizes)
    with pytest.raises(LlmmtError, match="lower --beam"):
        decode(CausalEngine(model), requests, Search(beam=40))


def test_recorded_steps_give_the_same_outputs(model):
    """A trace is as strict as a CUDA graph: it fixes shapes, addresses and Python's decisions,
    and refuses to read a tensor's value."""
    replays = Counter()

    class Traced(CausalEngine):
        def recorder(self):
            def record(step):
                graph = make_fx(lambda: step())()
                return lambda: replays.update([step.args]) or graph()

            return record

    requests = uneven_requests(40, longest=20)
    for search in (Search(), Search(beam=2)):
        assert decode(Traced(model, 20), requests, search) == decode(
            CausalEngine(model), requests, search
        )
    assert len(replays) > 1


def test_samples_follow_the_truncated_distribution(model):
    prompt, count = [2, 50, 60], 4000
    (samples,) = decode(
        CausalEngine(model), [Request(prompt, 1)], Search(samples=count, epsilon=0.02)
    )
    chances = model(torch.tensor([prompt])).logits[0, -1].softmax(-1).detach()
    chances[chances < 0.02] = 0
    drawn = torch.tensor(samples).flatten().bincount(minlength=len(chances)) / count
    assert torch.equal(drawn > 0, chances > 0)
    assert (drawn - chances / chances.sum()).abs().max() < 0.03


def test_samples_depend_on_the_seed_and_not_on_the_batch(model):
    requests, search = uneven_requests(6), Search(samples=5)
    samples = decode(CausalEngine(model), requests, search)
    assert decode(CausalEngine(model, 5), requests[::-1], search) == samples[::-1]
    assert decode(CausalEngine(model), requests, Search(samples=5, seed=1)) != samples


@pytest.mark.parametrize("search", [Search(), Search(beam=2), Search(samples=2)])
def test_a_diverged_model_is_an_error(base, load, search):
    model = load(base)
    model.get_input_embeddings().weight.data[50] = math.nan
    with pytest.raises(LlmmtError, match="NaN"):
        decode(CausalEngine(model), uneven_requests(2), search)
    assert model.config._attn_implementation == "sdpa"


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize("kind", ["gpt_neox", "llama"])
def test_wide_layers_run_on_onednn_with_the_same_outputs(lively, load, kind):
    model, requests = load(lively(kind, intermediate_size=4096)), uneven_requests(4)
    with torch.profiler.profile() as profile:
        outputs = decode(CausalEngine(model), requests, Search())
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    assert outputs == [[generate_alone(model, request, STOPS)] for request in requests]
