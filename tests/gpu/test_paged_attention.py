"""The Triton kernel's values and its reads. Without a GPU, Triton's interpreter runs it."""

import os

import pytest
import torch

from llmmt.decode.attention.gathered import gathering_kernel
from llmmt.decode.attention.kv_cache import CacheShape, KVCache, Placement
from llmmt.decode.attention.sparse import cpu_kernel
from llmmt.decode.causal.engine import CausalEngine
from llmmt.decode.search import Search
from tests.decode.reference import STOPS, decode, generate_alone, uneven_requests
from tests.decode.traced import plain_attention
from tests.train.reference import load


@pytest.fixture(scope="module")
def triton_kernel(device):
    if device.type == "cpu" and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("on a CPU this needs TRITON_INTERPRET=1, as `make test-oldest` sets it")
    pytest.importorskip("triton")
    from llmmt.decode.attention.triton_kernel import triton_kernel

    return triton_kernel


def scattered(kind, heads, size, dtype, device):
    """Three sequences on shuffled pages, with the same values on every device."""
    generator = torch.Generator().manual_seed(0)
    cache = KVCache(CacheShape(1, heads, size, dtype), 210, device)
    cache.layers[0].copy_(torch.randn(cache.layers[0].shape, generator=generator))
    table = 1 + torch.randperm(210, generator=generator).view(3, 70)
    lengths, counts = torch.tensor([70, 33, 9]), {"prefill": [37, 1, 9], "greedy": [1] * 3}
    counts, entries = counts.get(kind, [3] * 3), torch.arange(70)
    at = entries.where(entries < 3, 3 + (entries - 3) // 3) if kind == "beam" else entries
    cache.positions[table.to(device)] = at.to(device)
    new = torch.cat([entries[end - n : end] for end, n in zip(lengths, counts, strict=True)])
    ancestry = None
    if kind == "beam":
        ancestry = (torch.rand(9, 70, generator=generator) < 0.25) | (entries == new[:, None])
        ancestry = ancestry.to(device)
    starts = torch.tensor([0, *counts]).cumsum(0)
    tensors = (x.to(device) for x in (new, at[new], starts))
    listed = table.int().to(device), lengths.to(device)
    return Placement(cache, *tensors, max(counts), *listed, ancestry, is_step=kind != "prefill")


@pytest.mark.parametrize("kind", ["prefill", "greedy", "beam"])
@pytest.mark.parametrize(
    ("heads", "group", "size", "window", "cap", "dtype"),
    [
        (2, 1, 88, 2**30, 0.0, torch.float32),
        (1, 3, 16, 7, 2.0, torch.float32),
        (1, 7, 256, 40, 0.0, torch.float16),
    ],
)
def test_kernels_equal_plain_attention(
    triton_kernel, device, kind, heads, group, size, window, cap, dtype
):
    here, plain = (scattered(kind, heads, size, dtype, x) for x in (device, torch.device("cpu")))
    if group == 1:
        plain.bias = torch.arange(heads * 70.0).cos().view(heads, 70)
        here.bias = plain.bias.to(device)
    shape = (heads * group, len(plain.positions), size)
    queries = (
        torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(dtype).transpose(0, 1)
    )
    expected = plain_attention(plain, queries, plain.cache.layers[0], size**-0.5, window, cap)
    for kernel in (triton_kernel, gathering_kernel, *[cpu_kernel] * (device.type == "cpu")):
        found = kernel(here)(queries.to(device), here.cache.layers[0], size**-0.5, window, cap)
        tolerance = 1e-5 if dtype == torch.float32 else 5e-3
        assert torch.allclose(found.cpu().float(), expected, atol=tolerance)


@pytest.mark.parametrize("kind", ["greedy", "beam"])
@pytest.mark.parametrize("window", [2**30, 6])
def test_each_needed_page_is_read_once_and_no_other(
    triton_kernel, device, monkeypatch, kind, window
):
    if device.type != "cpu":
        pytest.skip("only the interpreter can count reads")
    from triton.runtime.interpreter import InterpreterBuilder

    placement, reads = scattered(kind, 1, 16, torch.float32, device), []
    placement.lengths[2] = 0  # it has ended
    layer, masked_load = placement.cache.layers[0], InterpreterBuilder.create_masked_load

    def counted(builder, pointers, mask, *rest):
        offsets = pointers.data[mask.data.astype(bool)].astype(int) - layer.data_ptr()
        reads.extend(offsets[(offsets >= 0) & (offsets < layer.nbytes)] // layer[0].nbytes)
        return masked_load(builder, pointers, mask, *rest)

    monkeypatch.setattr(InterpreterBuilder, "create_masked_load", counted)
    queries = torch.ones(len(placement.positions), 2, 16)
    triton_kernel(placement)(queries, layer, 0.1, window, 0.0)
    # A page is needed if the output depends on it.
    values = layer.clone().requires_grad_()
    plain_attention(placement, queries, values, 0.1, window, 0.0).sum().backward()
    needed = values.grad[:, 1].flatten(1).any(1).nonzero().flatten().tolist()
    assert sorted(reads) == sorted(needed * layer[0].numel())


@pytest.mark.parametrize("beam", [1, 3])
def test_the_engine_on_the_kernel_equals_generate(triton_kernel, causal_lm, device, beam):
    folder = causal_lm("llama", initializer_range=0.06)
    requests = [request._replace(limit=4) for request in uneven_requests(3, longest=9)]
    found = decode(CausalEngine(load(folder).to(device), triton=True), requests, Search(beam))
    assert found == [[generate_alone(load(folder), x, STOPS, num_beams=beam)] for x in requests]
