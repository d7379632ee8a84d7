import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer


@pytest.fixture(scope="session")
def lealla(tmp_path_factory, pairs):
    """A small BERT laid out as LEALLA's upload is: a pooler, and no modules.json."""
    folder = tmp_path_factory.mktemp("encoders") / "LEALLA-large"
    letters = sorted(set("".join(map("".join, pairs))) - {" "})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    shape |= {"intermediate_size": 64, "max_position_embeddings": 96, "initializer_range": 0.35}
    torch.manual_seed(0)
    model = BertModel(BertConfig(vocab_size=len(tokens), **shape))
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "LayerNorm" in name:
            parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder
