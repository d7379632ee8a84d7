"""Checks decoding against `generate`, and COMET against transformers' encoder."""

import random
from pathlib import Path

import torch

from llmmt.corpus.generated import generate_pairs
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.causal.generate import Generate
from llmmt.decode.engine.trial import try_engine
from llmmt.decode.search import Request, Search
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.model import CometModel
from llmmt.models.encoders.sentences import encoder_dtype
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.runtime.devices import compute_dtype, default_device
from llmmt.stages.doctor import plain, random_models
from llmmt.stages.doctor.findings import ANOTHER_TORCH, Finding

_TEXTS = [side for pair in generate_pairs(400, seed=0) for side in pair]
_LIVELY = {"initializer_range": 0.06}  # large enough for every token of a prompt to matter
_STOPS = frozenset(range(4, 40))
# Shares of the deviation of the scores.
_COMET_TOLERANCES = {torch.float32: 0.005, torch.float16: 0.05}


def check_decoding(work: Path) -> Finding:
    """Compares logits in the default precision, then whole searches in fp32, token for token."""
    device, rng = default_device(), random.Random(0)
    requests = [Request(rng.choices(range(40, 900), k=5 * n), 12) for n in range(1, 9)]
    for name, shape in {"GPT-NeoX": random_models.NEOX, "Llama": random_models.LLAMA}.items():
        folder = ModelFolder(
            str(random_models.save_causal_lm(work / name, _TEXTS, shape | _LIVELY))
        )
        path = try_engine(
            CausalEngine(load_causal_lm(folder, compute_dtype("auto", device), device))
        )
        if path.faults:
            remedy = f"Jobs turn it off, and translate more slowly. {ANOTHER_TORCH}"
            return Finding(
                status="fault", detail=f"{name}: {'; '.join(path.faults)}.", remedy=remedy
            )
        exact = load_causal_lm(folder, torch.float32, device)
        fast = CausalEngine(exact, 12, path.triton, path.cuda_graphs)
        for search in (Search(), Search(beam=3)):
            found, expected = (
                [best.ids for (best,) in decoder.decode(requests, search, _STOPS, int)]
                for decoder in (fast, Generate(plain.causal_lm(folder.path)))
            )
            if found != expected:
                detail = f"{name}: with a beam of {search.beam}, outputs differ from `generate`'s."
                return Finding(status="fault", detail=detail, remedy=ANOTHER_TORCH)
    graphs = ", with CUDA graphs," * path.cuda_graphs
    return Finding(status="ok", detail=f"Greedy and beam search{graphs} agree with `generate`.")


def check_comet(work: Path) -> Finding:
    device = default_device()
    dtype = encoder_dtype("auto", device)
    encoder = random_models.save_encoder(work / "encoder", _TEXTS, random_models.XLM_ROBERTA)
    folder = random_models.save_comet(work / "comet", encoder)
    references = [" ".join(_TEXTS[n : 2 * n + 1]) for n in range(20)]  # of many lengths
    segments = [*map(Segment, _TEXTS, _TEXTS[1:], references)]
    found = CometModel(CometFolder(str(folder)), dtype, device).score(segments)
    expected = plain.comet_scores(folder, encoder, segments)
    gap = (torch.tensor([score for score, _ in found]) - expected).abs().max()
    share, precision = (gap / expected.std()).item(), f"fp{8 * dtype.itemsize}"
    if not share <= _COMET_TOLERANCES[dtype]:
        return Finding(
            status="fault",
            detail=f"In {precision}, scores are off by {share:.0%} of their deviation.",
            remedy=f"Use --comet-scorer unbabel, or --comet-precision fp32. {ANOTHER_TORCH}",
        )
    detail = f"In {precision}, scores are within {100 * gap:.1g} points of plain fp32's."
    return Finding(status="ok", detail=detail, figures={"share_of_deviation": share})
