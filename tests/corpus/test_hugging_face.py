import json
import re
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import pytest

from llmmt.corpus.spec import CorpusSpec
from llmmt.runtime.errors import LlmmtError
from tests.corpus.reading import SENTENCES, as_json_lines, as_table, read
from tests.helpers import command

COMMIT = "1" * 40
CARD = """---
configs:
- config_name: en-ja
  data_files:
  - {split: train, path: ja/a.jsonl}
  - {split: validation, path: ja/b.jsonl}
- config_name: en-de
  data_files:
  - {split: train, path: de/a.jsonl}
---
"""
RECORDS = [{"translation": {"en": source, "ja": target}} for source, target in SENTENCES]
REPOSITORY = {
    "README.md": CARD,
    "ja/a.jsonl": as_json_lines(RECORDS[:3]),
    "ja/b.jsonl": as_json_lines(RECORDS[3:]),
    "de/a.jsonl": as_json_lines([{"translation": {"en": "Rain.", "de": "Regen."}}]),
}


def test_saved_data_sets(tmp_path):
    data, saved = datasets.Dataset.from_list(RECORDS), tmp_path / "saved"
    splits = datasets.DatasetDict(train=data, test=data.select([2, 0]))
    splits.save_to_disk(saved, num_shards={"train": 2, "test": 1})
    assert read(saved / "train") == read(f"hf:{saved}/train") == SENTENCES
    assert read(f"hf:{saved}:test") == [SENTENCES[2], SENTENCES[0]]
    with pytest.raises(LlmmtError, match="one split"):
        read(saved)
    spec = CorpusSpec.parse({"corpus": "hf:saved:train"}).beside(tmp_path)
    assert read(*spec.corpus) == SENTENCES


def test_a_local_repository_by_config_and_split(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    folder = tmp_path / "pairs"
    for name, text in REPOSITORY.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    assert read(f"hf:{folder}:en-ja:train") == SENTENCES[:3]
    assert read(f"hf:{folder}:en-ja:validation") == SENTENCES[3:]
    assert read(f"hf:{folder}:en-de:train", langs="de-en") == [("Regen.", "Rain.")]
    for name, message in {
        ":en-ja:valid": "Did you mean 'validation'",
        ":en-fr:train": "en-fr.* not found.*en-ja",
        ":train": "(?s)Config name is missing.*en-de",
        ":en-ja:train[:2]": "with a sample",
    }.items():
        with pytest.raises(LlmmtError, match=message):
            read(f"hf:{folder}{name}")


class Hub(BaseHTTPRequestHandler):
    """As much of the hub's API as it takes to load one repository."""

    def do_GET(self):
        url = urlsplit(self.path)
        found = re.fullmatch(r"(?:/api)?/datasets/\w+/\w+/(\w+)/\w+/?(.*)", unquote(url.path))
        action, path = found.groups()
        entries = {name: {"type": "file", "size": len(x)} for name, x in REPOSITORY.items()}
        entries |= {name: {"type": "directory"} for name in ("ja", "de")}
        if action == "resolve":
            return self.answer(REPOSITORY.get(path))
        if action == "revision":
            files = [{"rfilename": name} for name in REPOSITORY]
            return self.answer(json.dumps({"id": "a/b", "sha": COMMIT, "siblings": files}))
        if action == "paths-info":
            form = self.rfile.read(int(self.headers["Content-Length"])).decode()
            names = [name for name in parse_qs(form)["paths"] if name in entries]
        else:
            deep = "recursive=true" in url.query.lower()
            names = [x for x in entries if x.rpartition("/")[0] == path or (deep and not path)]
        listed = [entries[name] | {"path": name, "oid": COMMIT} for name in names]
        return self.answer(json.dumps(listed) if listed or action != "tree" else None)

    do_HEAD = do_POST = do_GET

    def answer(self, text):
        body = (text or "").encode()
        self.send_response(404 if text is None else 200)
        headers = {"X-Repo-Commit": COMMIT, "ETag": sha1(body).hexdigest()}
        headers |= {"X-Error-Code": "EntryNotFound"} if text is None else {}
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def test_the_hub_by_name_and_by_files(tmp_path, monkeypatch):
    def cat(name):
        result = command("data", "cat", name, "--langs", "en-ja")
        return result.stdout or result.stderr

    monkeypatch.setenv("HF_HOME", str(tmp_path))
    for name in "HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_HUB_OFFLINE":
        monkeypatch.delenv(name, raising=False)
    # With these two and a revision other than main, `datasets` asks no host but the endpoint.
    monkeypatch.setenv("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            assert cat("hf:someone/pairs@v1:en-ja:validation") == as_table(SENTENCES[3:])
            assert cat("hf:someone/pairs/ja/a.*") == as_table(SENTENCES[:3])
        finally:
            server.shutdown()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert cat("hf:someone/pairs@v1:en-ja:train") == as_table(SENTENCES[:3])


def test_cached_shards_of_two_splits_are_not_joined(tmp_path, monkeypatch):
    repository = tmp_path / "datasets--someone--pairs"
    for split in "train", "test":
        shard = repository / "snapshots" / COMMIT / "en-ja" / f"{split}-0.parquet"
        datasets.Dataset.from_list(RECORDS).to_parquet(shard)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    one = command("data", "cat", "hf:someone/pairs/en-ja/train*", "--langs", "en-ja")
    assert one.stdout == as_table(SENTENCES)
    mixed = command("data", "cat", "hf:someone/pairs/en-ja/*", "--langs", "en-ja")
    assert "more than one split" in mixed.stderr
