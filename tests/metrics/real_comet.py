"""Run in unbabel-comet's environment: build small checkpoints with it, and record its scores."""

import json
import sys
from pathlib import Path

import pytorch_lightning
import torch
import yaml
from comet import load_from_checkpoint
from comet.models import ReferencelessRegression, RegressionMetric, UnifiedMetric, XCOMETMetric
from tokenizers import SentencePieceUnigramTokenizer
from tokenizers.processors import RobertaProcessing
from transformers import XLMRobertaConfig

AS_WMT22 = {"layer_transformation": "sparsemax", "layer_norm": False}
VARIANTS = {
    "sparsemax": (RegressionMetric, AS_WMT22),
    "defaults": (RegressionMetric, {"activations": "Softsign", "final_activation": "Sigmoid"}),
    "sparsemax_patch": (RegressionMetric, AS_WMT22),
    "referenceless": (ReferencelessRegression, AS_WMT22),
    "kiwi": (UnifiedMetric, AS_WMT22 | {"input_segments": ["mt", "src"]}),
    "unified": (UnifiedMetric, {"word_level_training": True, "word_layer": 4}),
    "with_reference": (UnifiedMetric, AS_WMT22 | {"input_segments": ["mt", "ref"]}),
    "xcomet": (XCOMETMetric, {"encoder_model": "XLM-RoBERTa", "word_layer": 4}),
}
PATCHED = ("sparsemax_patch", "kiwi")  # wmt22-cometkiwi-da's hparams.yaml has this value


def save_encoder(folder, texts):
    tokenizer = SentencePieceUnigramTokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train_from_iterator(texts, 300, False, specials, unk_token="<unk>")
    tokenizer.post_processor = RobertaProcessing(("</s>", 2), ("<s>", 0))
    shape = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 4}
    shape |= {"intermediate_size": 64, "max_position_embeddings": 514, "type_vocab_size": 1}
    shape |= {"vocab_size": tokenizer.get_vocab_size(), "initializer_range": 0.3}
    XLMRobertaConfig(layer_norm_eps=1e-5, **shape).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))


def save_checkpoint(folder, encoder):
    kind, settings = VARIANTS[folder.name]
    torch.manual_seed(0)
    model = kind(
        pretrained_model=str(encoder),
        load_pretrained_weights=False,
        hidden_sizes=[24, 8],
        **settings,
    )
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "LayerNorm" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    mix = model.layerwise_attention
    for scalar, value in zip(mix.scalar_parameters, [0.3, -0.9, 0.6, 0.2, -0.5]):  # noqa: B905
        scalar.data.fill_(value)
    mix.gamma.data.fill_(1.7)
    hparams = dict(model.hparams)
    (folder / "checkpoints").mkdir(parents=True)
    checkpoint = {"state_dict": model.state_dict(), "hyper_parameters": hparams}
    checkpoint["pytorch-lightning_version"] = pytorch_lightning.__version__
    torch.save(checkpoint, folder / "checkpoints/model.ckpt")
    if folder.name in PATCHED:
        hparams["layer_transformation"] = "sparsemax_patch"
    (folder / "hparams.yaml").write_text(yaml.safe_dump(hparams))


if __name__ == "__main__":
    root, samples = Path(sys.argv[1]), json.load(sys.stdin)
    save_encoder(root / "xlmr", [sample[side] for sample in samples for side in ("src", "ref")])
    for name in VARIANTS:
        save_checkpoint(root / name, root / "xlmr")
        model = load_from_checkpoint(str(root / name / "checkpoints/model.ckpt"))
        scores = model.predict(samples, gpus=0, progress_bar=False).scores
        (root / name / "scores.json").write_text(json.dumps(scores))
        if not model.requires_references():
            pairs = [{"src": sample["src"], "mt": sample["mt"]} for sample in samples]
            scores = model.predict(pairs, gpus=0, progress_bar=False).scores
            (root / name / "estimates.json").write_text(json.dumps(scores))
