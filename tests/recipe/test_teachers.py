"""Systems that learn from other systems' translations."""

import json
import shutil

import pytest

import llmmt
from llmmt import LlmmtError
from llmmt.corpus.pairs import write_pairs
from llmmt.stages.data.synthesize import stage
from tests.decode.local_server import sentence
from tests.evaluate.world import write_lines
from tests.recipe.runs import redone, steps_of, written
from tests.synthesize.teacher import knowing, rows

RECIPE = """
langs: en-ja
kind: transformer
filter: null
data: {train: real.tsv, dev: dev.tsv}
tests: {toy: {corpus: test.tsv, langs: en-ja}}
nmt_vocabulary: {vocabulary_size: 500}
nmt_train: {size: tiny, width: 16, max_steps: 1, batch_size: 4}
systems:
  student:
    directions: en-ja
    data:
      train: [{corpus: real.tsv, weight: 2}, {text: text.ja, teacher: teacher, back: true}]
  teacher: {directions: ja-en}
evaluate: {metrics: chrf, resamples: 100, length_ratio: 0.1, beam: 1}
synthesize: {length_ratio: 0.1, beam: 1}
"""
LLM = "kind: llm, pretrain: null, sft: {max_steps: 1, batch_size: 2}"


@pytest.fixture
def run(run, pairs, tmp_path, monkeypatch):
    write_pairs(tmp_path / "real.tsv", pairs[:40])
    # 8 of these lines are in the test set or the dev set.
    write_lines(tmp_path / "text.ja", [pair.target for pair in pairs[280:305]])
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    # Models this small write nothing that would pass.
    monkeypatch.setattr(stage, "_fault", lambda *given: None if given[-1].text else "empty")
    return run


@pytest.fixture
def server(pairs):
    with knowing(pairs) as started:
        started.system = f"systems.teacher={{kind: given, given: big, server: '{started.url}'}}"
        yield started


def jobs_of(tmp_path, *overrides):
    steps = steps_of("recipe.yaml", *overrides, tmp_path=tmp_path)
    return {str(step.out.relative_to(tmp_path)): step.job for step in steps}


def trained_on(model):
    (file,) = json.loads((model / "manifest.json").read_text())["settings"]["corpus"]
    return rows(model / file)


def test_a_reverse_model_back_translates_for_the_forward_one(run, pairs, tmp_path):
    out = tmp_path / "out"
    planned = {step["out"]: step for step in run(dry_run=True).steps}
    assert all(step["seconds"] for step in planned.values())
    assert run().systems == ["student"]  # no test set has the teacher's direction

    teacher = llmmt.Translator(out / "nmt-train/teacher.ja-en", "ja-en", length_ratio=0.1, beam=1)
    text = [pair.target for pair in pairs[280:297]]
    synthetic = list(zip(teacher(text), text, strict=True))
    assert trained_on(out / "nmt-train/student.en-ja") == 2 * pairs[:40] + synthetic
    assert {step.out: step.state for step in llmmt.status(out).steps} == dict.fromkeys(
        planned.keys() - {"report"}, "done"
    )

    first = written(out)
    run("evaluate.beam=2")
    for change, message in [
        (["systems.teacher.nmt_train.max_steps=2"], "teacher.* would be trained again"),
        (["synthesize.beam=2"], "beam was 1 and is now 2"),
    ]:
        with pytest.raises(LlmmtError, match=message):
            run(*change)
    with pytest.raises(LlmmtError, match=r"student.en-ja: its data would change.*synthesized anew"):
        run(redo="synthetic")
    assert written(out) == first

    shutil.rmtree(out / "data")
    shutil.rmtree(out / "synthetic")
    run()
    assert not [name for name in redone(first, written(out)) if name.startswith("nmt-train")]
    second = written(out)
    run("systems.teacher.nmt_train.learning_rate=0.5", overwrite=True)
    assert {"nmt-train/teacher.ja-en", "synthetic/student.train-2.tsv.manifest.json"} <= set(
        redone(second, written(out))
    )


def test_a_server_is_a_baseline_and_a_teacher(run, server, pairs, tmp_path):
    listed = run(server.system, dry_run=True)
    assert (listed.servers, listed.models, server.keys) == ({"teacher": server.url}, [], [])
    outcome = run(server.system, "baseline=teacher")
    assert {x.system: x.score for x in outcome.results}["teacher"] == 100
    out = tmp_path / "out"
    assert trained_on(out / "nmt-train/student.en-ja") == 2 * pairs[:40] + pairs[280:297]

    # A test set that comes late costs no request for training data, and no training.
    write_pairs(tmp_path / "late.tsv", [*pairs[280:282], *pairs[390:393]])
    before, server.bodies = written(out), []
    outcome = run(server.system, "tests.late={corpus: late.tsv, langs: en-ja}")
    assert all("late-tests" in name for name in redone(before, written(out)))
    assert all(sentence(body).isascii() for body in server.bodies)
    assert any("2 of 5 lines are in the training data" in note for note in outcome.notes)

    # Once its work is done, the server is not needed, even to train another student.
    server.keys = []
    run(server.system, "nmt_train.max_steps=2")
    assert (out / "nmt-train/student.en-ja.max_steps-2").exists()
    assert not server.keys


def test_a_tag_does_not_hide_a_test_sentence(run, server, pairs, tmp_path):
    other = "これは別の文です。"
    write_pairs(tmp_path / "test.tsv", [(pairs[280].source, other), pairs[390]])
    changes = [server.system, "synthesize.tag=<BT>", "systems.teacher.directions=ja-en"]
    run(*changes)
    tagged = [(f"<BT> {source}", target) for source, target in pairs[281:300]]
    assert trained_on(tmp_path / "out/nmt-train/student.en-ja") == 2 * pairs[:40] + tagged
    write_pairs(tmp_path / "late.tsv", [(pairs[281].source, other), pairs[391]])
    outcome = run(*changes, "tests.late={corpus: late.tsv, langs: en-ja}")
    assert any("1 of 2 lines are in the training data" in note for note in outcome.notes)


def test_a_language_model_teaches_the_transformer_in_one_run(run, tiny_neox, pairs, tmp_path):
    run(
        f"systems.teacher={{{LLM}, model: {tiny_neox}, data: {{sft: real.tsv}}}}",
        "systems.student.data.train={corpus: real.tsv, teacher: teacher}",
    )
    sources = [pair.source for pair in pairs[:40]]
    teacher = llmmt.Translator(tmp_path / "out/sft/teacher", "en-ja", length_ratio=0.1)
    expected = [pair for pair in zip(sources, teacher(sources), strict=True) if pair[1]]
    assert trained_on(tmp_path / "out/nmt-train/student.en-ja") == expected


def test_a_students_examples_are_checked_once_they_exist(run, server, tiny_neox, tmp_path):
    data = "{sft: {text: text.ja, teacher: teacher, back: true}}"
    student = f"{{{LLM}, model: {tiny_neox}, directions: en-ja, data: {data}}}"
    first = "{directions: en-ja, data: {train: {text: text.ja, teacher: teacher, back: true}}}"
    changes = [f"systems.student={student}", f"systems.first={first}", "baseline=first"]
    with pytest.raises(LlmmtError, match=r"sft/student: .*sft.max_length"):
        run(server.system, *changes, "systems.student.sft.max_length=3")
    assert (tmp_path / "out/synthetic").exists()
    assert not (tmp_path / "out/nmt-train").exists()


def test_synthetic_pairs_serve_only_their_own_direction(run, tmp_path):
    jobs = jobs_of(tmp_path, "systems.student.directions=[en-ja, ja-en]")
    (mixed,) = jobs["nmt-train/student.en-ja"].corpus
    assert len(jobs[f"data/{mixed.name}"].parts) == 2
    assert jobs["nmt-train/student.ja-en"].corpus == jobs["nmt-train/teacher.ja-en"].corpus


def test_seeds_share_a_teacher_unless_synthesis_is_reseeded(run, tmp_path):
    def teachers(*overrides):
        jobs = jobs_of(tmp_path, "seeds=[1, 2]", *overrides)
        made = [job for name, job in jobs.items() if name.startswith("synthetic/")]
        corpora = {jobs[f"nmt-train/student.en-ja@{seed}"].corpus[0] for seed in (1, 2)}
        assert len(corpora) == len(made)
        return [(job.model.rpartition("/")[2], job.seed) for job in made]

    assert teachers() == [("teacher.ja-en@1", 0)]
    assert teachers("reseed=nmt_train,synthesize") == [
        ("teacher.ja-en@1", 1),
        ("teacher.ja-en@2", 2),
    ]


def test_a_students_settings_apply_on_top_of_its_teachers(run, tmp_path):
    def job(*overrides):
        return jobs_of(tmp_path, *overrides)["synthetic/student.train-2.tsv"]

    plain = job("synthesize={}", "evaluate.beam=3", "evaluate.prompt='Say: {source}'")
    assert (plain.beam, plain.prompt) == (None, "Say: {source}")
    own = "systems.teacher.translate={beam: 5, precision: fp32}"
    assert job(own, "synthesize={}").beam == 5
    sampled = job(own, "synthesize={temperature: 1}")
    assert (sampled.beam, sampled.temperature, sampled.precision) == (None, 1, "fp32")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("systems.teacher=false", "student needs 'teacher', which is no system"),
        (
            "systems.teacher.data.train={text: text.ja, teacher: student}",
            "student needs teacher needs student",
        ),
        ("systems.teacher.directions=en-ja", "teacher would have to translate ja-en"),
        ("systems.student.data.train={text: text.ja}", "Text needs a `teacher`"),
        ("systems.student.data.train={text: no.ja, teacher: teacher, back: true}", "no.ja"),
        (
            "systems.student.data.train={text: text.ja, teacher: teacher, langs: ja-en}",
            "student is not trained for ja-en",
        ),
        (
            "systems.student.data.train={text: real.tsv, teacher: teacher, back: true}",
            "synthetic/student.train.tsv: .*has columns",
        ),
        ("data.dev=null", "mixes real and synthetic pairs.*data.dev"),
        ("data.dev={text: text.ja, teacher: teacher}", "dev takes real pairs"),
        ("systems.teacher={kind: given, given: .}", "holds outputs"),
        ("systems.teacher.server=http://127.0.0.1:1/v1", "Use kind: given"),
        ("evaluate.server=http://127.0.0.1:1/v1", "on the `given` system"),
        (
            f"systems.teacher={{{LLM}, scratch: {{}}, "
            "data: {sft: {corpus: real.tsv, directions: en-ja}}}",
            "would not be fine-tuned for ja-en",
        ),
    ],
)
def test_mistakes_are_named_before_any_step_runs(run, tmp_path, override, message):
    with pytest.raises(LlmmtError, match=message):
        run(override)
    assert not (tmp_path / "out").exists()


def test_a_server_that_lacks_the_model_is_found_before_any_step_runs(run, server, tmp_path):
    with pytest.raises(LlmmtError, match="large"):
        run(server.system, "systems.teacher.given=large", "systems.teacher.directions=ja-en")
    assert not (tmp_path / "out").exists()


def test_a_transformer_that_was_trained_before_weights_applied_is_kept(run, tmp_path, capsys):
    def changes(weight):
        items = f"[{{corpus: real.tsv, weight: {weight}}}, {{corpus: train.tsv, sample: 9}}]"
        return "systems={old: {directions: en-ja}}", f"data.train={items}"

    run(*changes(1))
    with pytest.raises(LlmmtError, match="corpus changed"):
        run(*changes(3))
    run(*changes(1))
    for record in (tmp_path / "out/data").glob("*.manifest.json"):
        manifest = json.loads(record.read_text())
        manifest["settings"].pop("weights", None)
        record.write_text(json.dumps(manifest))
    before = written(tmp_path / "out")
    run(*changes(3))
    assert written(tmp_path / "out") == before
    assert "before `weight` applied" in capsys.readouterr().err
