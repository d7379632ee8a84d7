"""Each limit refuses its file in a process with 1 GB of data and 20 s of processor time."""

import gzip
import io
import resource
import subprocess
import sys
import tarfile
import zipfile

import pyarrow
import pytest
from pyarrow import ipc, parquet

LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
ENTITY_BOMB = f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]><tmx>&e9;</tmx>'.encode()


def repeated(start, unit, megabytes):
    return gzip.compress(start) + gzip.compress(unit * ((1 << 20) // len(unit))) * megabytes


def zipped(name, content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr(name, content)
    return archive.getvalue()


def tar_bomb():
    entry = tarfile.TarInfo("split/test")
    entry.size = 2000 << 20
    return repeated(entry.tobuf(), b"\0", 2000)


def one_value(rows, chars):
    column = pyarrow.DictionaryArray.from_arrays([0] * rows, ["a" * chars])
    return pyarrow.table({"en": column, "ja": column})


def as_parquet(table):
    file = io.BytesIO()
    parquet.write_table(table, file, compression="zstd", store_schema=False)
    return file.getvalue()


def as_arrow(table):
    file = io.BytesIO()
    with ipc.new_stream(file, table.schema, options=ipc.IpcWriteOptions(compression="zstd")) as out:
        out.write_table(table)
    return file.getvalue()


def with_padding():
    """The bulk is in a column that is neither side."""
    return pyarrow.table({"en": ["a"], "ja": ["あ"], "padding": [" " * (70 << 20)]})


CASES = {
    "long.tsv.gz": (lambda: repeated(b"a\tb\n", b"a", 4000), "line 2: it is over the limit"),
    "long.tsv": (lambda: b"a\tb\n" * 16384 + b"a" * 2_000_000, "line 16385: it is over the limit"),
    "vast.tsv.gz": (lambda: repeated(b"", b"a" * 999 + b"\tb\n", 4000), "200 times its size"),
    "open.csv": (lambda: b'a,b\n"' + b"c,d\n" * 100_000, "line 2: a quoted cell is not closed"),
    "deep.json": (lambda: b"[" * 500_000, "limit of 100 levels"),
    "deep.jsonl": (lambda: b'{"a":' * 50_000 + b"1" + b"}" * 50_000, "limit of 100 levels"),
    "vast.json.gz": (lambda: repeated(b"[", b"1,", 4000), "Save it as JSON Lines"),
    "deep.tmx": (lambda: b"<a>" * 500_000, "Excessive depth"),
    "laughs.tmx": (lambda: ENTITY_BOMB, "entity amplification"),
    "outside.tmx": (
        lambda: b'<!DOCTYPE a [<!ENTITY b SYSTEM "b">]><tu>&b;</tu>',
        "uses the entity",
    ),
    "wide.tmx.gz": (lambda: repeated(b"<tmx><tu><seg>", b"a", 4000), "limit of 8 MB"),
    "wide.xlf.gz": (lambda: repeated(b"<xliff><unit><source>", b"a", 4000), "limit of 8 MB"),
    "vast.po.gz": (lambda: repeated(b'msgid ""\n', b'"' + b"a" * 1021 + b'"\n', 4000), "Split it"),
    "laughs.xlsx": (lambda: zipped("xl/sharedStrings.xml", ENTITY_BOMB), "entity amplification"),
    "vast.xlsx": (lambda: zipped("xl/workbook.xml", bytes(70 << 20)), "200 times its size"),
    "vast.parquet": (lambda: as_parquet(one_value(20_000, 200_000)), "200 times its size"),
    "wide.parquet": (lambda: as_parquet(one_value(256, 10_000_000)), "at most 1,000,000 char"),
    "vast.arrow": (lambda: as_arrow(one_value(20_000, 200_000)), "200 times its size"),
    "padded.arrow": (lambda: as_arrow(with_padding()), "200 times its size"),
    "vast.tar.gz": (tar_bomb, "200 times its size"),
    "vast.zip": (lambda: zipped("split/test", bytes(70 << 20)), "200 times its size"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize("name", CASES)
def test_refusal(tmp_path, name):
    make, message = CASES[name]
    path = tmp_path / name
    path.write_bytes(make())
    is_archive = name.endswith((".tar.gz", ".zip"))
    words = ["fetch", "jesc", "--copy", path] if is_archive else ["cat", path, "--langs", "en-ja"]
    result = subprocess.run(
        [sys.executable, "-m", "llmmt", "data", *words],
        capture_output=True,
        encoding="utf-8",
        preexec_fn=cap,
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr
