"""A limit on file size makes writes fail part-way, as a full disk does."""

import resource
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pytest

import llmmt
from llmmt import LlmmtError
from llmmt.runtime.disk import reporting_full_disk


@contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="module")
def writers():
    import safetensors.torch
    import tokenizers
    import torch

    words = tokenizers.models.WordLevel({str(n): n for n in range(9000)}, "0")
    return {
        "python": lambda path: path.write_bytes(bytes(90_000)),
        "numpy": lambda path: np.save(path, np.zeros(9000)),
        "torch": lambda path: torch.save(torch.zeros(9000), path),
        "safetensors": lambda path: safetensors.torch.save_file({"w": torch.zeros(9000)}, path),
        "tokenizers": lambda path: tokenizers.Tokenizer(words).save(str(path)),
    }


@pytest.mark.parametrize("library", ["python", "numpy", "torch", "safetensors", "tokenizers"])
def test_each_librarys_error_becomes_a_message(writers, library, tmp_path):
    with pytest.raises(LlmmtError, match="disk is full"), room_for(4096), reporting_full_disk():
        writers[library](tmp_path / "file")


def test_so_does_sqlites(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("PRAGMA max_page_count = 2")  # which gives SQLITE_FULL
        with pytest.raises(LlmmtError, match="disk is full"), reporting_full_disk():
            database.execute("CREATE TABLE t AS SELECT zeroblob(90000)")


def test_other_errors_pass(tmp_path):
    with pytest.raises(FileNotFoundError), reporting_full_disk():
        (tmp_path / "absent").read_text()


@pytest.mark.parametrize("room", [200, 3000])
def test_the_earlier_output_survives_and_nothing_else_is_left(corpus_file, tmp_path, room):
    job = {"langs": "en-ja", "out": tmp_path / "side.txt"}
    llmmt.side(corpus_file, side="source", **job)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(LlmmtError, match=r"disk is full while writing .*side\.txt"), room_for(room):
        llmmt.side(corpus_file, side="target", **job)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
