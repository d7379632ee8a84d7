import json
from threading import Thread

import pytest
from huggingface_hub import constants

import llmmt
from llmmt import LlmmtError
from llmmt.runtime import hub as hub_module
from llmmt.runtime.hub import download, fetch, pinned
from tests.runtime.local_hub import LocalHub

OLD = {"config.json": b'{"v": 1}', "model.safetensors": b"old weights"}
NEW = {"config.json": b'{"v": 2}', "model.safetensors": b"new weights"}


def restart(hub):
    """Forget what a new process would not know."""
    hub_module._resolve.cache_clear()
    hub_module.hub_timed_out.clear()
    hub.requests.clear()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with LocalHub() as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        files = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        restart(server)
        yield server
        restart(server)
        server.released.set()
        server.shutdown()


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def weights(name):
    fetch(name, ["*.json"])
    return (fetch(name, ["*.safetensors"]) / "model.safetensors").read_bytes()


def test_translating_with_a_cached_model_takes_one_request(hub, tiny_neox):
    hub.publish("lab/tiny", files_of(tiny_neox))
    expected = llmmt.Translator(tiny_neox, "en-ja", length_ratio=0.1)(["Hello."])
    for _ in range(2):
        restart(hub)
        assert llmmt.Translator("lab/tiny", "en-ja", length_ratio=0.1)(["Hello."]) == expected
    assert len(hub.requests) == 1


@pytest.mark.parametrize("fault", ["stall", "hang up", 403, 503])
def test_cached_models_serve_when_the_hub_fails(hub, monkeypatch, fault):
    for name in ("lab/a", "lab/b"):
        hub.publish(name, OLD)
        weights(name)
    restart(hub)
    hub.fault = fault
    monkeypatch.setattr(hub_module, "CACHED_SECONDS", 0.5)
    assert weights("lab/a") == weights("lab/b") == b"old weights"
    assert len(hub.requests) <= (1 if fault == "stall" else 2)  # a silent hub is waited for once


def test_files_that_are_not_cached_fail_with_a_message_when_the_hub_stalls(hub, monkeypatch):
    hub.publish("lab/a", OLD)
    fetch("lab/a", ["*.json"])
    restart(hub)
    hub.fault = "stall"
    monkeypatch.setattr(hub_module, "CACHED_SECONDS", 0.1)
    monkeypatch.setattr(hub_module, "UNCACHED_SECONDS", 0.1)
    for name in ("lab/a", "lab/never"):
        with pytest.raises(LlmmtError, match=r"could not be fetched .*no answer in 0\.1 seconds"):
            weights(name)


def test_a_process_keeps_to_one_commit_and_the_next_takes_the_new_one(hub):
    hub.publish("lab/a", OLD)
    fetch("lab/a", ["*.json"])
    hub.publish("lab/a", NEW)
    assert weights("lab/a") == b"old weights"
    restart(hub)
    assert weights("lab/a") == b"new weights"
    restart(hub)
    hub.fault = 503
    assert weights("lab/a") == b"new weights"


def test_a_revision_is_a_tag_or_a_commit(hub):
    old, new = hub.publish("lab/a", OLD, "v1.0"), hub.publish("lab/a", NEW)
    for hub.fault in (None, "hang up"):
        restart(hub)
        assert weights("lab/a@v1.0") == weights(f"lab/a@{old}") == b"old weights"
        assert weights("lab/a") == b"new weights"
        assert [pinned("lab/a@v1.0"), pinned("lab/a")] == [("lab/a", old), ("lab/a", new)]


def test_a_data_set_is_fetched_alike(hub):
    hub.publish("lab/text", {"original/a.tsv": b"a\tb\n", "other.tsv": b""})
    for hub.fault in (None, "hang up"):
        restart(hub)
        folder = download("lab/text", ["original/*"], "dataset")
        assert [file.name for file in folder.rglob("*.tsv")] == ["a.tsv"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/a@v9", "no such revision"),
        ("lab/a@", "after the @"),
        ("lab/a@../../x", "after the @"),
        ("lab/b", "could not be fetched"),
        ("mine@v1", "is a folder, which has no revisions"),
    ],
)
def test_a_bad_name_is_explained(hub, tmp_path, monkeypatch, name, message):
    hub.publish("lab/a", OLD)
    (tmp_path / "mine").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LlmmtError, match=message):
        weights(name)


def test_a_folder_may_have_an_at_sign_in_its_name(hub, tmp_path):
    (folder := tmp_path / "run@2").mkdir()
    assert fetch(str(folder), ["*"]) == folder
    assert not hub.requests


def test_an_adapter_keeps_the_revision_of_its_base(hub, tiny_neox, tiny_llama, pairs, tmp_path):
    commit = hub.publish("lab/tiny", files_of(tiny_neox))
    options = {"langs": "en-ja", "method": "lora", "epochs": 1, "out": tmp_path / "adapter"}
    llmmt.sft(pairs[:8], model="lab/tiny@main", **options)
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("lab/tiny", commit)
    before = llmmt.Translator(tmp_path / "adapter", "en-ja", length_ratio=0.1)(["Hello."])
    hub.publish("lab/tiny", files_of(tiny_llama))
    restart(hub)
    assert llmmt.Translator(tmp_path / "adapter", "en-ja", length_ratio=0.1)(["Hello."]) == before
