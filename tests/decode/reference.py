"""transformers' own search, one sentence at a time."""

import random

import torch

from llmmt.decode.search import Request, cut

STOPS = frozenset(range(3, 40))


def _generate(model, request, stops, **options):
    prompt = torch.tensor([request.prompt])
    output = model.generate(
        input_ids=prompt,
        attention_mask=torch.ones_like(prompt),
        max_new_tokens=request.limit,
        eos_token_id=sorted(stops),
        pad_token_id=1,
        do_sample=False,
        **options,
    )
    return [cut(row, request.limit, stops) for row in output[:, len(request.prompt) :].tolist()]


def generate_alone(model, request, stops, **options):
    return _generate(model, request, stops, **options)[0]


def generate_beams(model, request, search, stops=STOPS):
    options = {"num_beams": search.beam, "length_penalty": search.length_penalty}
    return _generate(model, request, stops, num_return_sequences=search.n_best, **options)


def uneven_requests(count, seed=0, longest=50):
    """Prompts of very different lengths, with a shared opening."""
    rng = random.Random(seed)
    bodies = [rng.choices(range(7, 300), k=rng.randint(1, longest)) for _ in range(count)]
    return [Request([2, 50, 60, 70, *body], rng.randint(1, 30)) for body in bodies]


def decode(decoder, requests, search, stops=STOPS):
    found = decoder.decode(requests, search, stops, lambda count: None)
    return [[hypothesis.ids for hypothesis in hypotheses] for hypotheses in found]


@torch.no_grad()
def log_prob_alone(model, request, ids):
    logits = model(torch.tensor([request.prompt + ids])).logits[0, len(request.prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(ids)), ids].sum().item()
