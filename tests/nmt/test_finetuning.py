import pytest

import llmmt
from llmmt.corpus.pairs import Pair, write_pairs
from tests.nmt.families import FAMILIES, plain_loss

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")


@pytest.mark.parametrize("kind", FAMILIES)
def test_fine_tuning_lowers_the_loss_that_transformers_computes(request, kind, pairs, tmp_path):
    model, dev, tuned = request.getfixturevalue(kind), pairs[100:106], tmp_path / "tuned"
    job = {"langs": "en-ja", "max_steps": 6, "batch_size": 24, "learning_rate": 1e-2, "dropout": 0}
    results = llmmt.nmt_train(pairs[:48], dev=dev, model=model, out=tuned, **job).results
    after = plain_loss(kind, tuned, dev)
    assert results["dev_loss"] == pytest.approx(after, rel=1e-4)
    assert after < plain_loss(kind, model, dev)
    assert len(llmmt.Translator(tuned, langs="en-ja", length_ratio=0.1)(["The king."])) == 1


def test_its_own_model_learns_a_new_style_from_a_few_pairs(trained, unseen, tmp_path):
    asked = [
        Pair(source, target.replace("。", "か。").replace("かか", "か"))
        for source, target in unseen
    ]
    write_pairs(tmp_path / "style.tsv", asked[:30])
    job = {"langs": "en-ja", "max_steps": 20, "learning_rate": 1e-3, "out": tmp_path / "tuned"}
    llmmt.nmt_train(tmp_path / "style.tsv", model=trained, dev=asked[30:34], **job)
    sources = [pair.source for pair in unseen[34:] if not pair.source.endswith("?")]
    before, after = (llmmt.Translator(m, langs="en-ja")(sources) for m in (trained, job["out"]))
    assert not any(text.endswith("か。") for text in before)
    assert all(text.endswith("か。") for text in after)


def test_what_cannot_be_fine_tuned_so_is_refused(trained, tiny_neox, corpus_file, tmp_path):
    for changes, message in [
        ({"model": tiny_neox}, "`llmmt sft` fine-tunes language models"),
        ({"size": "big"}, "Leave size out"),
        ({"langs": "en-de"}, "translates en-ja, not en-de"),
    ]:
        job = {"langs": "en-ja", "model": trained, "out": tmp_path / "out"} | changes
        with pytest.raises(llmmt.LlmmtError, match=message):
            llmmt.nmt_train(corpus_file, **job)
