"""What counts as up to date, and what may be replaced."""

import bz2
import gzip
import json
import lzma
import os
import stat
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from safetensors.numpy import save_file

import llmmt
from llmmt import LlmmtError
from llmmt.runtime.manifest import Manifest, code_commit, manifest_of
from llmmt.runtime.outputs import Output, OutputJob

FILES = ["config.json", "model.safetensors", "parts/a/rows.npy", "logs/events"]


class FolderJob(OutputJob):
    seed: int = 0
    precious: bool = False

    def output(self):
        return Output("demo", self, {}, precious=self.precious, resumable=self.precious)

    def fill(self, draft):
        for name in FILES:
            (draft.path / name).parent.mkdir(parents=True, exist_ok=True)
            (draft.path / name).write_text("whole")


class FileJob(OutputJob):
    seed: int = 0

    def output(self):
        return Output("demo", self, {}, is_file=True, companions=["notes.tsv"])

    def fill(self, draft):
        draft.path.write_text(f"text {self.seed}")
        draft.companion("notes.tsv").write_text(f"notes {self.seed}")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def made(out):
    """Runs a job as a stage would, and says whether there was work to do."""

    def run(kind, **settings):
        job = kind(out=out, **settings)
        if job.output().finished():
            return False
        with job.output().writing() as draft:
            job.fill(draft)
        return True

    return run


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660), (0o077, 0o600)])
def test_weights_can_be_read_by_whom_the_umask_allows(out, umask, mode):
    names, before = ["model.safetensors", "snapshots/step-1/model.safetensors"], os.umask(umask)
    try:
        with FolderJob(out=out).output().writing() as draft:
            (draft.path / names[1]).parent.mkdir(parents=True)
            for name in names:
                save_file({"weight": np.ones(2)}, draft.path / name)
    finally:
        os.umask(before)
    assert [stat.S_IMODE((out / name).stat().st_mode) for name in names] == [mode, mode]


def as_released(out):
    """Take from a manifest the keys that the first release did not write."""
    record = json.loads(manifest_of(out).read_text())
    del record["files"], record["companions"], record["commit"], record["settings"]["redo"]
    manifest_of(out).write_text(json.dumps(record))


@pytest.mark.parametrize("name", FILES)
def test_a_folder_that_lost_a_file_is_made_again(made, out, name):
    assert [made(FolderJob), made(FolderJob)] == [True, False]
    (out / name).unlink()
    assert made(FolderJob)
    assert (out / name).read_text() == "whole"


def test_a_truncated_array_is_lost_and_an_edited_config_is_not(made, out):
    made(FolderJob)
    (out / "config.json").write_text("{}")
    assert not made(FolderJob)
    os.truncate(out / "parts/a/rows.npy", 2)
    assert made(FolderJob)


def test_an_older_manifest_is_checked_by_its_entries(made, out):
    made(FolderJob)
    as_released(out)
    assert not made(FolderJob)
    assert Manifest.read(manifest_of(out)).commit is None
    (out / "config.json").unlink()
    assert made(FolderJob)


@pytest.mark.parametrize("asked", ["redo", "overwrite"])
def test_a_model_that_lost_a_file_is_trained_again_only_when_asked(made, out, asked):
    made(FolderJob, precious=True)
    (out / "config.json").unlink()
    with pytest.raises(LlmmtError, match=r"config\.json is missing.*--redo"):
        made(FolderJob, precious=True)
    assert (out / "model.safetensors").exists()
    assert made(FolderJob, precious=True, **{asked: True})


def test_a_model_is_whole_without_its_logs(made, out, capsys):
    made(FolderJob, precious=True)
    (out / "logs/events").unlink()
    assert not made(FolderJob, precious=True, overwrite=True)
    assert "has lost logs/events" in capsys.readouterr().err


def test_redo_repeats_the_same_job_and_loses_nothing_else(made, out):
    made(FolderJob, precious=True)
    assert [made(FolderJob, precious=True, redo=x) for x in (True, False)] == [True, False]
    with pytest.raises(LlmmtError, match="seed was 0"):
        made(FolderJob, precious=True, redo=True, seed=1)
    (out / "parts/a/mine.txt").write_text("mine")
    with pytest.raises(LlmmtError, match=r"parts/a/mine\.txt was added"):
        made(FolderJob, precious=True, redo=True)


def test_redo_resumes_only_what_it_started(out):
    def interrupt(**settings):
        job = FolderJob(out=out, precious=True, **settings)
        with suppress(KeyError), job.output().writing() as draft:
            resumed = (draft.work / "checkpoints").exists()
            (draft.work / "checkpoints").mkdir(exist_ok=True)
            raise KeyError
        return resumed

    assert not interrupt()
    with pytest.raises(LlmmtError, match="started without --redo"):
        interrupt(redo=True)
    assert not interrupt(redo=True, overwrite=True)
    assert interrupt(redo=True)


def test_a_lost_companion_is_made_again(made, tmp_path):
    made(FileJob)
    (tmp_path / "out.notes.tsv").unlink()
    assert [made(FileJob), made(FileJob), made(FileJob, seed=1)] == [True, False, True]
    assert (tmp_path / "out.notes.tsv").read_text() == "notes 1"


@pytest.mark.parametrize("state", ["finished", "released", "output deleted"])
def test_an_edited_companion_is_replaced_only_when_asked(made, out, tmp_path, state):
    made(FileJob)
    if state == "released":
        as_released(out)
    (notes := tmp_path / "out.notes.tsv").write_text("checked by hand")
    os.utime(notes, ns=(0, manifest_of(out).stat().st_mtime_ns + 1))
    assert not made(FileJob)
    if state == "output deleted":
        out.unlink()
    with pytest.raises(LlmmtError, match=r"out\.notes\.tsv exists.*--overwrite"):
        made(FileJob, seed=1)
    assert notes.read_text() == "checked by hand"
    assert made(FileJob, seed=1, overwrite=True)


def test_an_older_companion_that_was_not_edited_is_replaced(made, out):
    made(FileJob)
    as_released(out)
    assert made(FileJob, seed=1)


@pytest.fixture
def side(corpus_file):
    return lambda out, **more: llmmt.side(
        corpus_file, langs="en-ja", side="target", out=out, **more
    )


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("XZ", lzma), ("bz2", bz2)])
def test_a_file_is_compressed_as_its_name_says(side, pairs, tmp_path, suffix, library):
    first = side(out := tmp_path / f"text.{suffix}")
    assert library.decompress(out.read_bytes()).decode().splitlines() == [x.target for x in pairs]
    # What depends on it must not go stale for a time or a name in the header.
    assert side(tmp_path / f"other.{suffix}").content == first.content
    assert suffix != "gz" or out.read_bytes()[3:8] == bytes(5)


def test_compressed_pairs_are_read_back(corpus_file, pairs, side, tmp_path):
    llmmt.filter(corpus_file, langs="en-ja", encoder="none", rules="none", out=tmp_path / "a.zst")
    assert (tmp_path / "a.zst").read_bytes().startswith(b"\x28\xb5\x2f\xfd")
    read = llmmt.side(tmp_path / "a.zst", langs="en-ja", side="target", out=tmp_path / "b")
    assert read.content == side(tmp_path / "c").content


def test_a_plain_file_that_an_older_release_named_gz_is_made_again(side, tmp_path):
    side(tmp_path / "text")
    for suffix in ("", ".manifest.json"):
        (tmp_path / f"text{suffix}").rename(tmp_path / f"text.gz{suffix}")
    side(tmp_path / "text.gz")
    assert gzip.decompress((tmp_path / "text.gz").read_bytes())


def test_a_format_that_is_not_written_is_refused(side, tmp_path):
    with pytest.raises(LlmmtError, match=r"not a \.zip file"):
        side(tmp_path / "text.zip")


@pytest.mark.parametrize("kind", [FileJob, FolderJob])
@pytest.mark.parametrize("through_link", [False, True])
def test_a_pipe_is_never_replaced(made, out, tmp_path, kind, through_link):
    os.mkfifo(pipe := tmp_path / "pipe" if through_link else out)
    if through_link:
        out.symlink_to(pipe)
    with pytest.raises(LlmmtError, match="a device or a pipe"):
        made(kind, overwrite=True)
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_the_commit_is_recorded_and_never_compared(made, out, tmp_path):
    def git(*words):
        user = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *user, *words], cwd=tmp_path, text=True).strip()

    (tmp_path / "code.py").write_text("old")
    for words in (["init"], ["add", "code.py"], ["commit", "-m", "Start"]):
        git(*words, "-v" if words[0] == "add" else "-q")
    assert code_commit.__wrapped__(tmp_path) == git("rev-parse", "HEAD")
    (tmp_path / "code.py").write_text("changed")
    assert code_commit.__wrapped__(tmp_path) == git("rev-parse", "HEAD") + "-dirty"
    made(FolderJob)
    record = Manifest.read(manifest_of(out))
    assert record.commit == code_commit()
    record.model_copy(update={"commit": "another"}).write(manifest_of(out))
    assert not made(FolderJob)
