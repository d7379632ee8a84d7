"""The released models against what their makers published. These download about 3 GB."""

import os

import pytest
import sentencepiece
import torch
from transformers import AutoModel, PreTrainedTokenizerFast

from llmmt.corpus.pairs import Pair
from llmmt.metrics.comet.folder import DEFAULT_COMET
from llmmt.metrics.comet.metric import Comet
from llmmt.metrics.similarity import Similarity
from llmmt.models.encoders.folder import LEALLA, EncoderFolder
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import empty_causal_lm

pytestmark = pytest.mark.skipif(
    os.environ.get("LLMMT_TEST_RELEASED") != "1",
    reason="downloads rinna's tokenizer, LEALLA and COMET; set LLMMT_TEST_RELEASED=1 to run it",
)

RINNA = ModelFolder("rinna/bilingual-gpt-neox-4b")
DELIVERY = "Can it be delivered between 10 to 15 minutes?"
# Source, translation, reference, score and tolerance. The first two are from
# https://github.com/Unbabel/COMET/issues/190, and the others, given to two decimals, from
# https://github.com/huggingface/evaluate/issues/711.
COMET_SCORES = [
    (
        "10 到 15 分钟可以送到吗",
        "Can I receive my food in 10 to 15 minutes?",
        DELIVERY,
        0.8417137,
        1e-5,
    ),
    (
        "Pode ser entregue dentro de 10 a 15 minutos?",
        "Can you send it for 10 to 15 minutes?",
        DELIVERY,
        0.7745386,
        1e-5,
    ),
    (
        "Dem Feuer konnte Einhalt geboten werden",
        "The fire could be stopped",
        "They were able to control the fire",
        0.85,
        5e-3,
    ),
    (
        "Schulen und Kindergärten wurden eröffnet.",
        "Schools and kindergartens were open",
        "Schools and kindergartens opened",
        0.97,
        5e-3,
    ),
]


@pytest.mark.parametrize("text", ["English: a  b \nJapanese:\t猫", " 𠮷鬱 😀 ", "a </s> b"])
def test_rinnas_tokenizer_keeps_every_character(text):
    tokenizer = RINNA.tokenizer
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(tokenizer.folder / "spiece.model"))
    (ids,) = tokenizer.encode([text])
    assert (len(tokenizer), tokenizer.start_id, tokenizer.end_id) == (65_536, 2, 3)
    assert ids == pieces.encode(text)
    assert not {2, 3, pieces.unk_id()} & set(ids)
    assert tokenizer.decode(ids) == text


def test_rinnas_shape():
    model = empty_causal_lm(RINNA, torch.bfloat16, torch.device("meta"))
    config = model.config
    assert model.num_parameters() == 3_796_120_064
    assert (config.num_hidden_layers, config.hidden_size) == (36, 2816)
    assert (config.num_attention_heads, RINNA.max_length) == (22, 2048)
    assert (config.use_parallel_residual, config.tie_word_embeddings) == (False, False)
    assert (config.attention_dropout, config.hidden_dropout) == (0.1, 0.1)
    assert config.rope_parameters["partial_rotary_factor"] == 1


def test_lealla_gives_the_cosines_of_its_pooler_output(pairs):
    """No cosines are published, so the reference is the computation on its model card."""
    folder = EncoderFolder(LEALLA)
    sample = [*pairs[:20], Pair("Full-width letters.", "ＡＢＣ　ｶﾀｶﾅ")]
    found = Similarity(folder, "fp32").cosines(sample)
    model = AutoModel.from_pretrained(folder.path, dtype=torch.float32).eval()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder.path / "tokenizer.json"), pad_token="[PAD]"
    )
    with torch.no_grad():
        sides = [
            model(**tokenizer(list(side), padding=True, return_tensors="pt")).pooler_output
            for side in zip(*sample, strict=True)
        ]
    assert folder.is_lealla_large
    assert model.num_parameters() == 147_447_296
    assert found == pytest.approx(torch.cosine_similarity(*sides).numpy(), abs=1e-4)


def test_comet_gives_its_published_scores():
    sources, outputs, references, scores, tolerances = zip(*COMET_SCORES, strict=True)
    (measured,) = Comet(DEFAULT_COMET, "llmmt", "fp32").measure(sources, [references], [outputs])
    for found, score, tolerance in zip(measured.segment_scores, scores, tolerances, strict=True):
        assert found / 100 == pytest.approx(score, abs=tolerance)
