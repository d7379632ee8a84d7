import json

import numpy as np
import pytest
import sacrebleu

from llmmt import LlmmtError
from llmmt.corpus.languages import Langs
from llmmt.metrics.rewards import Group, RewardSettings
from tests.metrics.samples import OUTPUTS, REFERENCES, SOURCES

JA_EN, EN_JA = Langs("ja", "en"), Langs("en", "ja")
SOURCE = "先生は昨日、駅の近くの店で赤い本を買いました。"
REFERENCE = "The teacher bought a red book at a shop near the station yesterday."
SOUND = ["Yesterday the teacher got a red book near the station.", "He bought it.", REFERENCE]
DEGENERATE = {
    "empty": " ",
    "copied": SOURCE,
    "looping": "The teacher bought" + " a red book and" * 8,
    "wrong_language": "Der Lehrer hat gestern in einem Laden am Bahnhof ein Buch gekauft.",
}
ORDINARY = slice(6, None)


def rewards(reward, outputs=SOUND, reference=REFERENCE, **settings):
    loaded = RewardSettings.parse({"reward": reward, **settings}).load_reward()
    return loaded([Group(JA_EN, SOURCE, reference, outputs)])


def brevity(outputs):
    return [1 / len(output) for output in outputs]


@pytest.fixture
def code(tmp_path):
    def write(text):
        (tmp_path / "mine.py").write_text(text)
        return f"{tmp_path / 'mine.py'}:f"

    return write


def test_a_mix_is_the_weighted_sum_of_sacrebleus_sentence_scores():
    found = rewards("chrf=0.5, bleu=0.25,chrf++")
    metrics = sacrebleu.CHRF(), sacrebleu.BLEU(effective_order=True), sacrebleu.CHRF(word_order=2)
    parts = np.array([[m.sentence_score(x, [REFERENCE]).score for x in SOUND] for m in metrics])
    assert found.rewards[0] == pytest.approx([0.5, 0.25, 1] @ parts / 100)
    assert found.means["bleu"] == pytest.approx(parts[1].mean() / 100)


def test_each_direction_has_its_own_tokenizer_and_language():
    output = "先生は駅で赤い本を買いました。"
    groups = [Group(JA_EN, SOURCE, REFERENCE, SOUND[:1]), Group(EN_JA, REFERENCE, SOURCE, [output])]
    found = RewardSettings(reward="bleu").load_reward()([*groups, Group(JA_EN, SOURCE, "", [])])
    expected = sacrebleu.sentence_bleu(output, [SOURCE], tokenize="ja-mecab").score / 100
    assert found.faults == [[None], [None], []]
    assert found.rewards[1] == pytest.approx([expected])


@pytest.mark.parametrize("reference", [REFERENCE, None])
def test_degenerate_outputs_get_the_lowest_reward_whatever_the_function_thinks(code, reference):
    name = code("def f(outputs):\n    return [0.5] * len(outputs)")
    found = rewards(name, [*DEGENERATE.values(), *SOUND], reference)
    assert found.faults == [[*DEGENERATE, None, None, None]]
    assert found.rewards[0].tolist() == [0] * 4 + [0.5] * 3
    assert found.means == pytest.approx({"reward": 1.5 / 7, "faulty": 4 / 7, name: 0.5})


def test_a_degenerate_output_stays_below_a_sound_one_that_scores_nothing():
    (found,) = rewards("bleu", ["", "No", REFERENCE]).rewards
    assert found[0] < found[1] == 0


def test_a_negative_scale_needs_a_lower_fault_reward(code):
    name = code("def f(outputs):\n    return [-len(x) for x in outputs]")
    with pytest.raises(LlmmtError, match="--fault-reward"):
        rewards(name)
    assert rewards(name, ["", "He did."], fault_reward=-500).rewards[0].tolist() == [-500, -7]


def test_a_function_gets_what_it_names_once_for_each_distinct_output(code):
    name = code(
        "def f(langs, references, outputs, sources):\n"
        f"    assert (langs, sources) == ('ja-en', [{SOURCE!r}] * 3)\n"
        f"    assert references == [{REFERENCE!r}] * 3\n"
        "    return list(map(len, outputs))"
    )
    assert rewards(name, SOUND * 2).rewards[0].tolist() == list(map(len, SOUND * 2))


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [("outputs", False), ("outputs, references=None", False), ("outputs, references", True)],
)
def test_a_function_says_whether_it_needs_references(code, arguments, needed):
    name = code(f"def f({arguments}): ...")
    assert RewardSettings(reward=name).needs_references is needed
    assert RewardSettings(reward=f"{name},chrf").needs_references


def test_a_function_from_python_is_stored_by_name_and_counts_by_its_file():
    settings = RewardSettings.parse({"reward": {brevity: 2, "chrf": 1}})
    assert settings.reward == f"{__name__}:brevity=2.0,chrf"
    assert [str(file) for file in settings.reward_inputs()["reward_code"]] == [__file__]
    assert rewards(brevity).rewards[0].tolist() == brevity(SOUND)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def g(outputs): ...", "has no function f"),
        ("def f(completions): ...", "must take `outputs`"),
        ("def f(outputs:", "SyntaxError"),
        ("def f(outputs):\n    return 1 / 0", r"mine\.py, line 2: ZeroDivisionError"),
        ("def f(outputs):\n    return 1.0", "a number for each of its 3 outputs"),
        ("def f(outputs):\n    return [1, None, 1]", "gave None for 'He bought it.'"),
    ],
)
def test_a_faulty_function_is_explained(code, text, message):
    with pytest.raises(LlmmtError, match=message):
        rewards(code(text))


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("commet", "Did you mean 'comet'"),
        ("chrf=-1", "above 0"),
        ("chrf=0,5", "above 0"),
        ("chrf,chrf=2", "each of them once"),
        ("absent.py:f", "no such file"),
        ("absent.module:f", "No module named"),
        (lambda outputs: outputs, "top level"),
    ],
)
def test_a_bad_reward_is_refused_by_check(reward, message):
    with pytest.raises(LlmmtError, match=message):
        RewardSettings.parse({"reward": reward}).check()


def test_neural_rewards_are_unbabel_comets_scores(models):
    names = {"comet_model": str(models / "sparsemax"), "qe_model": str(models / "kiwi")}
    settings = RewardSettings(reward="comet=0.25,qe", fault_reward=-9, **names)
    rows = list(zip(SOURCES, REFERENCES, OUTPUTS, strict=True))[ORDINARY]
    found = settings.load_reward()([Group(EN_JA, *row[:2], row[2:]) for row in rows])
    comet, qe = (
        np.array(json.loads((models / file).read_text()))[ORDINARY]
        for file in ("sparsemax/scores.json", "kiwi/estimates.json")
    )
    assert np.concatenate(found.rewards) == pytest.approx(0.25 * comet + qe, abs=1e-5)
    assert sorted(settings.reward_inputs()) == ["comet_model", "qe_model"]
    assert not RewardSettings(reward="qe").needs_references


def test_a_group_embeds_its_source_and_reference_once_and_no_degenerate_output(
    models, encoded_texts
):
    settings = RewardSettings(comet_model=str(models / "sparsemax"), fault_reward=-9)
    reward = settings.load_reward()
    encoded_texts.clear()
    reward([Group(JA_EN, SOURCE, REFERENCE, [*SOUND, *SOUND, *DEGENERATE.values()])])
    assert sorted(encoded_texts) == sorted([SOURCE, *SOUND])


@pytest.mark.parametrize("name", ["sparsemax", "referenceless", "kiwi"])
def test_the_planned_memory_counts_every_weight(models, monkeypatch, name):
    import torch

    from llmmt.metrics.comet import memory

    monkeypatch.setattr(memory, "_activation_bytes", lambda *_: 0)
    state = torch.load(models / name / "checkpoints/model.ckpt")["state_dict"]
    stored = sum(x.nbytes for key, x in state.items() if key.startswith(("encoder", "estimator")))
    assert RewardSettings(comet_model=str(models / name)).reward_bytes(on_gpu=False) == stored
    assert RewardSettings(reward="chrf").reward_bytes(on_gpu=True) == 0
