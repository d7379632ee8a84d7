"""What the release of format 1 stored still opens, resumes, and is not made again."""

import json
import tarfile
from pathlib import Path

import pytest

import llmmt
from tests.format1.make_archive import SHORT_RUN, TRANSLATORS, jobs, translations


@pytest.fixture
def stored(tmp_path):
    """Unpacked somewhere else than it was made, as after a move to another machine."""
    with tarfile.open(Path(__file__).with_name("outputs.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def expected(folder, key):
    return json.loads((folder / "expected.json").read_bytes())[key]


def files_in(folder):
    files = [x for x in folder.rglob("*") if x.is_file()]
    return {x: (x.stat().st_mtime_ns, x.stat().st_size) for x in files}


def test_finished_outputs_are_up_to_date(stored):
    before = files_in(stored)
    for name, (stage, settings) in jobs(stored).items():
        getattr(llmmt, stage)(**settings, out=stored / name)
    assert files_in(stored) == before


@pytest.mark.parametrize("name", TRANSLATORS)
def test_models_translate_as_they_did(stored, name):
    assert translations(stored, name) == expected(stored, "translations")[name]


@pytest.mark.parametrize("name", TRANSLATORS)
def test_an_unfinished_run_resumes_and_ends_as_the_unbroken_one_did(stored, name, capsys):
    stage, settings = jobs(stored, SHORT_RUN)[name]
    results = getattr(llmmt, stage)(**settings, out=stored / f"unfinished-{name}").results
    assert "from update 10 of 30" in capsys.readouterr().err
    assert results["dev_loss"] == pytest.approx(expected(stored, "dev_loss")[name], rel=1e-4)


def test_a_recipes_folder_is_not_retrained(stored):
    def steps():
        made = files_in(stored / "run")
        folders = {path: path.relative_to(stored / "run").parts for path in made}
        return {x: made[x] for x in made if len(folders[x]) > 1 and folders[x][0] != "report"}

    before = steps()
    outcome = llmmt.run(stored / "recipe.yaml", {"root": str(stored)}, out=stored / "run")
    assert steps() == before
    scores = {f"{x.system} {x.langs}": x.score for x in outcome.results}
    assert scores == pytest.approx(expected(stored, "scores"))
