import llmmt
from llmmt.metrics.optimised import Optimised


def test_the_reward_is_marked_after_further_training_an_export_and_translation(
    align, translator, few_pairs, tmp_path
):
    align(few_pairs, out="aligned", select="last")
    tuned, exported, langs = tmp_path / "tuned", tmp_path / "exported", {"langs": "ja-en"}
    settings = {"directions": "ja-en", "prompts": {"ja-en": "{source}="}, "max_steps": 1}
    llmmt.sft(few_pairs, model=tmp_path / "aligned", method="lora", out=tuned, **langs, **settings)
    llmmt.export(model=str(tuned), out=exported)
    systems, out = {"start": translator, "exported": exported}, tmp_path / "report"
    found = llmmt.evaluate(suite=few_pairs, system=systems, metrics="chrf", out=out, **langs)
    expected = [Optimised(metric="chrf", by="reward")]
    marks = {(x.system, x.metric): x.optimised_on for x in found.results if x.optimised_on}
    assert marks == {("exported", "chrf"): expected}
    (file,) = (out / "translations/exported").glob("*.txt")
    scores = llmmt.score(file, test_set=few_pairs, metrics="chrf", **langs)
    assert [score.optimised_on for score in scores] == [expected, []]


def test_a_report_names_a_users_reward_function(align, few_pairs, tmp_path):
    (tmp_path / "short.py").write_text(
        "brevity = lambda sources, outputs: [1 / len(x) for x in outputs]"
    )
    align(few_pairs, out="aligned", select="last", reward=f"{tmp_path}/short.py:brevity")
    systems, out = {"brief": tmp_path / "aligned"}, tmp_path / "report"
    found = llmmt.evaluate(suite=few_pairs, system=systems, metrics="chrf", langs="ja-en", out=out)
    assert any("brief was optimised on" in x and "short.py:brevity" in x for x in found.notes)
