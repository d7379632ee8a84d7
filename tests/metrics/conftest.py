import json
import subprocess
from pathlib import Path

import pytest

from llmmt.metrics.comet.unbabel import comet_python
from llmmt.models.encoders.sentences import SentenceEncoder
from tests.metrics.samples import OUTPUTS, REFERENCES, SOURCES


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Small COMET models of every kind, saved and scored by unbabel-comet."""
    if not comet_python().exists():
        pytest.skip("unbabel-comet's environment is absent; run `make comet`")
    root = tmp_path_factory.mktemp("comet")
    rows = zip(SOURCES, OUTPUTS, REFERENCES, strict=True)
    samples = json.dumps([{"src": s, "mt": h, "ref": r} for s, h, r in rows]).encode()
    script = Path(__file__).with_name("real_comet.py")
    subprocess.run([comet_python(), "-I", script, root], input=samples, check=True)
    return root


@pytest.fixture
def encoded_texts(monkeypatch):
    seen, tokenize = [], SentenceEncoder._tokenize
    monkeypatch.setattr(SentenceEncoder, "_tokenize", lambda s, x: seen.extend(x) or tokenize(s, x))
    return seen
