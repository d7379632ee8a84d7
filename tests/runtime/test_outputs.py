import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

import llmmt
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.yaml_files import parse_yaml
from llmmt.stages.data import pack as pack_module


@pytest.fixture
def pack(corpus_file, rinna_tokenizer, tmp_path):
    settings = {"corpus": corpus_file, "langs": "en-ja", "tokenizer": rinna_tokenizer}
    return lambda **changes: llmmt.pack(**settings | {"out": tmp_path / "rows"} | changes)


def written_at(folder):
    return (folder / "rows.npy").stat().st_mtime_ns


def test_only_contents_and_settings_make_an_output_stale(pack, corpus_file, tmp_path):
    pack()
    first = written_at(tmp_path / "rows")
    (tmp_path / "moved.tsv").write_bytes(corpus_file.read_bytes())
    record = json.loads((tmp_path / "rows/manifest.json").read_text())
    record["versions"]["torch"] = "1.0"
    del record["settings"]["seed"]  # as if written before that setting existed
    (tmp_path / "rows/manifest.json").write_text(json.dumps(record))
    pack(corpus=tmp_path / "moved.tsv")
    assert written_at(tmp_path / "rows") == first
    pack(seed=2)
    assert written_at(tmp_path / "rows") != first


def test_a_failure_midway_leaves_the_earlier_output_and_no_litter(pack, tmp_path, monkeypatch):
    pack()
    before = (tmp_path / "rows/rows.npy").read_bytes()
    monkeypatch.setattr(pack_module, "write_rows", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pack(seed=2)
    assert (tmp_path / "rows/rows.npy").read_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == ["rows"]


@pytest.mark.parametrize("place", ["rows", "rows.partial"])
def test_a_folder_of_the_users_is_never_replaced(pack, tmp_path, place):
    (tmp_path / place).mkdir()
    (tmp_path / place / "thesis.tex").write_text("mine")
    with pytest.raises(LlmmtError, match=place):
        pack(overwrite=True)
    assert (tmp_path / place / "thesis.tex").read_text() == "mine"


def test_files_that_the_user_added_to_an_output_outlive_its_replacement(pack, tmp_path):
    pack()
    (tmp_path / "rows/notes.txt").write_text("mine")
    with pytest.raises(LlmmtError, match=r"notes\.txt"):
        pack(seed=2)
    assert (tmp_path / "rows/notes.txt").read_text() == "mine"


def test_an_edited_file_is_replaced_only_when_asked(corpus_file, tmp_path):
    job = {"langs": "en-ja", "side": "source", "out": tmp_path / "side.txt"}
    llmmt.side(corpus_file, **job)
    (tmp_path / "side.txt").write_text("edited")
    with pytest.raises(LlmmtError, match="--overwrite"):
        llmmt.side(corpus_file, **job)
    llmmt.side(corpus_file, overwrite=True, **job)
    assert len((tmp_path / "side.txt").read_text().splitlines()) == 400
    with pytest.raises(LlmmtError, match="an input"):
        llmmt.side(corpus_file, overwrite=True, **job | {"out": corpus_file})


def test_a_newer_format_is_refused(pack, tmp_path):
    record = pack().model_copy(update={"format": 3})
    record.write(tmp_path / "rows/manifest.json")
    with pytest.raises(LlmmtError, match="newer llmmt"):
        pack()


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: 'a' is given twice"),
        ("a: 1\n b: [", "line 2"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
        ("[" * 5000, "nests deeper"),
        ("a: &a [*a]", "expands"),
        (LAUGHS, "expands"),
        ("言語: 日本語".encode("cp932"), "UTF-8"),
    ],
    ids=range(7),
)
def test_bad_yaml_is_refused_by_line(text, message):
    with pytest.raises(LlmmtError, match=message):
        parse_yaml(text, "recipe.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_keys_stay_text_however_the_file_was_saved(encoding):
    assert parse_yaml("no: 1\r\n2022: 語\r\n".encode(encoding), "x") == {"no": 1, "2022": "語"}


def test_another_end_token_makes_rows_stale(pack, rinna_tokenizer, tmp_path):
    pack()
    before = (tmp_path / "rows/rows.npy").read_bytes()
    chat = shutil.copytree(rinna_tokenizer, tmp_path / "chat")
    (chat / "tokenizer_config.json").write_text('{"eos_token": "[SEP]"}')
    pack(tokenizer=chat)
    assert (tmp_path / "rows/rows.npy").read_bytes() != before


@pytest.mark.parametrize("renames", range(3))
def test_a_file_stopped_at_any_rename_is_made_by_the_same_command(
    renames, corpus_file, pairs, tmp_path, monkeypatch
):
    job = {"langs": "en-ja", "out": tmp_path / "side.txt"}
    llmmt.side(corpus_file, side="source", **job)
    allowed = [Path.replace] * renames
    with monkeypatch.context() as dying:
        dying.setattr(Path, "replace", lambda *paths: allowed.pop()(*paths))
        with pytest.raises(IndexError):
            llmmt.side(corpus_file, side="target", **job)
    llmmt.side(corpus_file, side="target", **job)
    assert job["out"].read_text().splitlines() == [pair.target for pair in pairs]


class Training(OutputJob):
    seed: int

    def output(self):
        return Output("training", self, {}, precious=True, resumable=True)


def test_checkpoints_outlive_a_fault_but_not_the_record_of_their_job(tmp_path):
    with suppress(KeyError), Training(out=tmp_path / "m", seed=1).output().writing() as draft:
        (draft.work / "checkpoints").mkdir()
        raise KeyError
    assert (draft.work / "checkpoints").exists()
    (draft.work / "manifest.json").unlink()  # as a kill leaves a draft that was being cleared
    with Training(out=tmp_path / "m", seed=2).output().writing() as draft:
        assert not (draft.work / "checkpoints").exists()


def test_a_model_finished_while_another_job_started_up_is_not_replaced(tmp_path):
    first, second = (Training(out=tmp_path / "m", seed=seed).output() for seed in (1, 2))
    assert second.finished() is None
    with first.writing():
        pass
    with pytest.raises(LlmmtError, match="seed was 1 and is now 2"), second.writing():
        pass
