import math
from itertools import chain

import pytest
import torch
from transformers import AutoModelForCausalLM

from llmmt.decode import transfers
from llmmt.decode.attention.kv_cache import KVCache
from llmmt.decode.causal import generate
from llmmt.decode.causal.choice import between_updates, causal_decoder
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.causal.families import COVERED
from llmmt.decode.causal.generate import Generate
from llmmt.decode.causal.probe import UnsupportedAttention
from llmmt.decode.engine import drafts
from llmmt.decode.engine.scheduler import Scheduler
from llmmt.decode.search import Request, Search
from llmmt.decode.strategies import top_k
from llmmt.models import onednn
from llmmt.runtime.errors import LlmmtError
from tests.decode.reference import (
    STOPS,
    decode,
    generate_alone,
    generate_beams,
    log_prob_alone,
    uneven_requests,
)
from tests.decode.traced import TracedEngine

SEARCHES = [Search(), Search(beam=3, n_best=2), Search(samples=3, epsilon=0, temperature=1.3)]


@pytest.fixture(scope="module", params=["gpt_neox", "llama"])
def model(request, lively, load):
    return load(lively(request.param))


@pytest.fixture(autouse=True)
def dirty_memory(monkeypatch):
    """A free page may hold anything."""
    take = KVCache.take

    def dirty(cache, count):
        for layer in cache.layers:
            layer[cache.free] = math.nan
        return take(cache, count)

    monkeypatch.setattr(KVCache, "take", dirty)


@pytest.fixture(params=[0, 1], ids=["as a CPU", "a pass ahead"])
def ahead(request, monkeypatch):
    monkeypatch.setitem(transfers.PASSES_AHEAD, "cpu", request.param)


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


WINDOW = {"sliding_window": 5}
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "output_router_logits": False}
QWEN_EXPERTS = EXPERTS | {"num_experts": 4, "moe_intermediate_size": 32}
FEATURES = {
    "cohere2": MIXED,
    "gemma2": MIXED | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 4.0},
    "gemma3_text": MIXED,
    "granitemoe": EXPERTS | {"num_local_experts": 4},
    "ministral": MIXED,
    "ministral3": WINDOW,
    "mistral": WINDOW,
    "mixtral": WINDOW | EXPERTS | {"num_local_experts": 4},
    "olmo3": MIXED,
    "olmoe": EXPERTS | {"num_experts": 4},
    "phi3": WINDOW,
    "qwen2": MIXED | {"use_sliding_window": True},
    "qwen2_moe": QWEN_EXPERTS | {"shared_expert_intermediate_size": 32},
    "qwen3": MIXED | {"use_sliding_window": True},
    "qwen3_moe": WINDOW | QWEN_EXPERTS | {"use_sliding_window": True},
}


@pytest.mark.parametrize("kind", COVERED)
def test_every_covered_architecture_equals_generate(lively, load, kind):
    folder = lively(kind, pad_token_id=1, tie_word_embeddings=False, **FEATURES.get(kind, {}))
    requests = [request._replace(limit=9) for request in uneven_requests(4, longest=20)]
    # Only transformers' eager attention applies a soft cap.
    plain = AutoModelForCausalLM.from_pretrained(
        folder, attn_implementation="eager", dtype=torch.float32
    )
    decoder = causal_decoder(load(folder), 9)
    assert isinstance(decoder, CausalEngine)
    for beam in (1, 3):
        found = decoder.decode(requests, Search(beam), STOPS, int)
        for request, ((ids, log_prob),) in zip(requests, found, strict=True):
            assert ids == generate_alone(plain, request, STOPS, num_beams=beam)
            assert log_prob == pytest.approx(log_prob_alone(plain, request, ids), abs=1e-3)


def test_a_soft_cap_is_applied_outside_the_engine_too(lively, load):
    folder, ids = lively("gemma2", **FEATURES["gemma2"]), torch.arange(40, 52)[None]
    capped, uncapped = (
        AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", **changes)(ids)[0]
        for changes in ({}, {"attn_logit_softcapping": None})
    )
    assert not torch.allclose(capped, uncapped, atol=1e-2)
    assert torch.equal(load(folder)(ids).logits, capped)


def test_texts_that_change_the_rotary_frequencies_are_decoded_alone(lively, load):
    factors = {"short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    rope = {"rope_type": "longrope", "rope_theta": 100.0, "factor": 4.0, **factors}
    model = load(lively("llama", rope_parameters=rope | {"original_max_position_embeddings": 32}))
    requests = uneven_requests(10, longest=40)
    assert {len(r.prompt) + r.limit > 32 for r in requests} == {True, False}
    decoder = causal_decoder(model)
    assert isinstance(decoder.short, CausalEngine)
    assert decode(decoder, requests, Search()) == [
        [generate_alone(model, request, STOPS)] for request in requests
    ]


@pytest.mark.parametrize("make", [CausalEngine, Generate])
def test_the_n_best_and_their_log_probabilities_are_generates(model, make):
    requests, search = uneven_requests(6), Search(beam=4, n_best=3, length_penalty=0.7)
    for request, found in zip(
        requests, make(model).decode(requests, search, STOPS, int), strict=True
    ):
        assert [ids for ids, _ in found] == generate_beams(model, request, search)
        for ids, log_prob in found:
            assert log_prob == pytest.approx(log_prob_alone(model, request, ids), abs=1e-3)


@pytest.mark.parametrize("size", [700, 4096, 5000])
def test_top_k_equals_torchs(size):
    scores = torch.randn(3, 2, size, generator=torch.Generator().manual_seed(size))
    scores[0, 0, -1] = scores[1, 0, 64:67] = torch.tensor(9.0)
    values, columns = top_k(scores, 4)
    assert torch.equal(values, scores.topk(4).values)
    assert torch.equal(scores.gather(-1, columns), values)


@pytest.mark.parametrize(("kind", "options"), [("llama", {"sliding_window": 300}), ("gpt2", {})])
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
            raise torch.OutOfMemoryError("CUDA out of memory.")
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


@pytest.mark.parametrize("argument", [{"sliding_window": 4}, {"s_aux": 1.0}, {"is_causal": False}])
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
    has_stopped = generate._Beams.has_stopped
    monkeypatch.setattr(
        generate._Beams,
        "has_stopped",
        lambda self, rows, scores: kept.append(len(rows)) or has_stopped(self, rows, scores),
    )
    assert decode(Generate(model, 3), requests, Search(beam=3), stops) == expected
    assert max(kept) == 3 * (3 + 1)


@pytest.mark.parametrize("search", [Search(), Search(samples=3)])
def test_no_token_is_computed_twice_or_for_padding(model, search, monkeypatch):
    monkeypatch.setattr(drafts, "MOST_ROWS", 0)
    requests, decoder, seen = uneven_requests(20), CausalEngine(model, 8), []
    with model.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: seen.append(inputs[0].numel())
    ):
        outputs = decode(decoder, requests, search)
    prompts = 4 + sum(len(request.prompt) - 4 for request in requests)
    assert sum(seen) == prompts + sum(len(ids) - 1 for found in outputs for ids in found)


@pytest.mark.parametrize("search", [Search(), Search(samples=2, temperature=0.05)])
def test_drafts_save_steps_and_change_no_output(lively, load, monkeypatch, search):
    model = load(lively("llama", initializer_range=0.1))  # which soon loops
    requests, passes = [x._replace(limit=40 + x.limit) for x in uneven_requests(6)], []
    model.register_forward_hook(lambda *_: passes.append(drafts.MOST_ROWS))
    found = CausalEngine(model).decode(requests, search, frozenset([3]), int)
    monkeypatch.setattr(drafts, "MOST_ROWS", 0)
    plain = CausalEngine(model).decode(requests, search, frozenset([3]), int)
    for ours, theirs in zip(chain(*found), chain(*plain), strict=True):
        assert ours == (theirs.ids, pytest.approx(theirs.log_prob, abs=1e-3))
    assert passes.count(0) > 0.55 * len(passes)


def test_wrong_drafts_change_no_output(model, monkeypatch):
    requests = uneven_requests(8)
    expected = [generate_alone(model, request, STOPS) for request in requests]

    def partly_right(output):
        whole = next(ids for ids in expected if ids[: len(output)] == output)
        rest = [*whole[len(output) :], 77, 77, 77, 77]
        return [*rest[: len(output) % 3], 299, *rest[1 + len(output) % 3 : 4]]

    monkeypatch.setattr(drafts, "draft", partly_right)
    assert decode(CausalEngine(model, 5), requests, Search()) == [[ids] for ids in expected]


def test_compiled_blocks_share_one_graph_and_change_no_output(lively, load, monkeypatch):
    graphs, compile_ = [], torch.compile

    def counting(graph, inputs):
        return graphs.append(graph) or graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, **x: compile_(f, backend=counting, **x))
    monkeypatch.setattr(onednn, "_pays", lambda: False)  # as on a GPU, where blocks are compiled
    model, requests = load(lively("llama", num_hidden_layers=5)), uneven_requests(5)
    engine = CausalEngine(model, may_compile=lambda: True)
    expected = decode(engine, requests, Search(2))
    assert not graphs
    monkeypatch.setattr("llmmt.decode.causal.engine._WORK_WORTH_COMPILING", 1)
    assert decode(engine, requests, Search(2)) == expected
    assert len(graphs) == 1


def test_generate_batches_beams_of_any_limit_and_sets_apart_only_what_it_must(model, monkeypatch):
    requests = [Request([9] * 250, 6), Request([8] * 5, 40), *uneven_requests(14)]
    expected = [[generate_alone(model, x, STOPS, num_beams=2)] for x in requests]
    plain, tried = model.generate, []
    monkeypatch.setattr(model, "generate", lambda **x: tried.append(x) or plain(**x))
    assert decode(Generate(model, 64), requests, Search(2)) == expected
    assert len(tried) <= 5


def test_generate_runs_a_model_whose_layers_have_configs_of_their_own(lively, load):
    kinds = {"layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 16}
    inputs = {"vocab_size_per_layer_input": 700, "hidden_size_per_layer_input": 4}
    model, requests = load(lively("gemma4_text", **kinds, **inputs)), uneven_requests(2)
    expected = [[generate_alone(model, request, STOPS)] for request in requests]
    assert decode(causal_decoder(model), requests, Search()) == expected


def test_the_lowest_temperature_is_greedy(model):
    requests, coldest = uneven_requests(3), Search(samples=1, temperature=1e-60)
    engine = CausalEngine(model)
    assert decode(engine, requests, coldest) == decode(engine, requests, Search())


def test_generate_fills_the_free_memory(model, monkeypatch):
    requests, plain, tried = [Request([2, 50, 60], 2)] * 90, model.generate, []
    monkeypatch.setattr(
        model, "generate", lambda **x: tried.append(len(x["input_ids"])) or plain(**x)
    )
    row = CausalEngine(model).shape.token_bytes * 5 + generate.LOGIT_BYTES * model.config.vocab_size
    monkeypatch.setattr(generate, "free_memory", lambda device: 50 * row)
    decode(Generate(model, 512), requests, Search())
    assert tried == [50, 40]


@pytest.mark.parametrize("search", SEARCHES)
def test_outputs_that_outgrow_the_cache_start_again_unchanged(model, monkeypatch, search, ahead):
    requests, stops = uneven_requests(16, longest=6), frozenset([3])  # most run to their limit
    expected = decode(CausalEngine(model), requests, search, stops)
    decoder, shortages, ticks = CausalEngine(model), [], []
    make_room = Scheduler._make_room
    monkeypatch.setattr(Scheduler, "_make_room", lambda x: shortages.append(x) or make_room(x))
    monkeypatch.setattr(decoder, "_sizes", lambda *_: (8, 60 * search.width))
    found = decoder.decode(requests, search, stops, ticks.append)
    assert [[ids for ids, _ in hypotheses] for hypotheses in found] == expected
    assert sum(ticks) == len(requests)
    cache = shortages[0].cache
    assert sorted(cache.free + shortages[0].steps.prefix) == list(range(1, len(cache.positions)))


def test_the_cache_stays_within_the_free_memory(model, monkeypatch):
    requests, sizes, make = uneven_requests(30), [], KVCache.__init__
    expected = decode(CausalEngine(model), requests, Search(beam=2))

    def watched(cache, *arguments):
        make(cache, *arguments)
        sizes.append(sum(layer.nbytes for layer in cache.layers))

    monkeypatch.setattr(KVCache, "__init__", watched)
    monkeypatch.setattr("llmmt.decode.engine.base.free_memory", lambda device: 400_000)
    assert decode(CausalEngine(model), requests, Search(beam=2)) == expected
    assert 50_000 < sizes[0] < 400_000
    with pytest.raises(LlmmtError, match="lower the beam"):
        decode(CausalEngine(model), requests, Search(beam=40))


@pytest.mark.parametrize("search", SEARCHES)
def test_recorded_steps_a_pass_ahead_give_the_same_outputs(base, load, monkeypatch, search):
    model, requests = load(base), uneven_requests(30, longest=20)
    expected = decode(CausalEngine(model), requests, search)
    monkeypatch.setitem(transfers.PASSES_AHEAD, "cpu", 1)
    traced = TracedEngine(model, 24)
    assert decode(traced, requests, search) == expected
    assert len(set(traced.replays)) > 1


@pytest.mark.parametrize(("epsilon", "temperature"), [(0.02, 1.0), (0, 0.6), (0.02, 0.6)])
def test_samples_follow_the_distribution(model, epsilon, temperature):
    request, search = Request([2, 50, 60], 1), Search(1, 1, 4000, epsilon, 0, temperature)
    (samples,) = CausalEngine(model).decode([request], search, STOPS, int)
    logits = model(torch.tensor([request.prompt])).logits[0, -1].detach()
    chances = (logits / temperature).softmax(-1)
    chances[chances < epsilon] = 0
    tokens = torch.tensor([ids[0] for ids, _ in samples])
    drawn = tokens.bincount(minlength=len(chances)) / len(samples)
    assert not epsilon or torch.equal(drawn > 0, chances > 0)
    assert (drawn - chances / chances.sum()).abs().max() < 0.03
    assert [x for _, x in samples] == pytest.approx(
        logits.log_softmax(-1)[tokens].tolist(), abs=1e-4
    )


def test_samples_depend_on_the_seed_and_not_on_the_batch(model):
    requests, search = uneven_requests(6), Search(samples=5)
    samples = decode(CausalEngine(model), requests, search)
    assert decode(CausalEngine(model, 5), requests[::-1], search) == samples[::-1]
    assert decode(Generate(model, 10), requests, search) == samples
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
def test_wide_layers_run_on_onednn_with_the_same_outputs(lively, load, kind, monkeypatch):
    monkeypatch.setattr(onednn, "_pays", lambda: True)
    model, requests = load(lively(kind, intermediate_size=4096)), uneven_requests(4)
    with torch.profiler.profile() as profile:
        outputs = decode(CausalEngine(model), requests, Search())
    assert "mkldnn::_linear_pointwise" in {event.name for event in profile.events()}
    assert outputs == [[generate_alone(model, request, STOPS)] for request in requests]


def test_a_long_job_transposes_weights_unless_the_model_is_in_training(base, load, monkeypatch):
    monkeypatch.setattr(onednn, "_pays", lambda: False)
    monkeypatch.setattr(onednn, "_TOKENS_WORTH_TRANSPOSING", 100)
    model, requests = load(base), uneven_requests(6)
    expected = [[generate_alone(model, request, STOPS)] for request in requests]
    with between_updates(model) as decoder:
        assert decode(decoder, requests, Search()) == expected
    assert all(weight.is_contiguous() for weight in model.parameters())
    assert decode(causal_decoder(model), requests, Search()) == expected
    assert not model.get_output_embeddings().weight.is_contiguous()
