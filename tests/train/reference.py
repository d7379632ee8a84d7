"""Training as plain transformers and PyTorch do it, with none of llmmt's code."""

import numpy as np
import sentencepiece
import torch
from transformers import AutoConfig, AutoModelForCausalLM

# With this epsilon AdamW's first step is plain gradient descent, so the weights show the gradient.
REVEAL_GRADIENT = {"epsilon": 1e9, "learning_rate": 1e10, "weight_decay": 0, "clip": 0}
REVEAL_GRADIENT |= {"max_steps": 1}


def load(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **options)


def random_model(kind, **config):
    """Two layers, with weights large enough that attention and the logits are far from flat."""
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 96}
    shape |= {"num_attention_heads": 4, "initializer_range": 0.15, "pad_token_id": 0}
    shape |= {"bos_token_id": 1, "eos_token_id": 2}
    if kind not in ("gpt_neox", "roberta"):
        shape |= {"num_key_value_heads": 2, "head_dim": 8}
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **shape | config)).eval()


def flat_gradient(model, loss):
    trained = [p for p in model.parameters() if p.requires_grad]
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)]).double()


def flat(model):
    return torch.cat([p.detach().flatten() for p in model.parameters()]).double()


def revealed_gradient(before, after):
    return (flat(load(before)) - flat(load(after))) / 10


def row_examples(folder):
    ids, lengths = np.load(folder / "rows.npy"), np.load(folder / "lengths.npy")
    return [([], row[:length].tolist()) for row, length in zip(ids, lengths, strict=True)]


def prompted_examples(model_folder, pairs):
    encode = sentencepiece.SentencePieceProcessor(str(model_folder / "spiece.model")).encode
    prompt = "Translate this from English to Japanese:\nEnglish: {}\nJapanese:"
    return [([2, *encode(prompt.format(s))], [*encode(t), 3]) for s, t in pairs]


def padded_loss(model, examples):
    """The model's own mean loss on one padded batch of (ids without loss, ids with loss)."""
    width = max(len(a + b) for a, b in examples)
    ids = [a + b + [0] * (width - len(a + b)) for a, b in examples]
    labels = [[-100] * len(a) + b + [-100] * (width - len(a + b)) for a, b in examples]
    return model(input_ids=torch.tensor(ids), labels=torch.tensor(labels)).loss


def plain_gradient(folder, examples):
    model = load(folder)
    return flat_gradient(model, padded_loss(model, examples))


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
