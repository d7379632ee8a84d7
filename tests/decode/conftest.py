import shutil

import pytest
import torch

from llmmt.corpus.languages import Langs
from llmmt.models.folders import ModelFolder
from llmmt.models.loading import load_causal_lm
from llmmt.tokens.prompts import Prompts
from tests.decode.chat_models import save_chat_model, save_chat_tokenizer
from tests.helpers import save_tiny_model


@pytest.fixture(scope="session")
def lively(tmp_path_factory, rinna_tokenizer):
    """Makes base models whose weights are large enough for every input token to matter."""

    def make(kind, **overrides):
        folder = tmp_path_factory.mktemp(kind)
        options = {"initializer_range": 0.3} | overrides
        return save_tiny_model(folder, rinna_tokenizer, kind, **options)

    return make


@pytest.fixture(scope="session")
def base(lively):
    return lively("gpt_neox")


@pytest.fixture(scope="session")
def tuned(tmp_path_factory, base):
    """A model that carries prompts, as a fine-tuned one does."""
    folder = shutil.copytree(base, tmp_path_factory.mktemp("tuned") / "model")
    Prompts.for_directions([Langs("en", "ja"), Langs("ja", "en")], {}).save(folder)
    return folder


@pytest.fixture(scope="session")
def load():
    return lambda folder: load_causal_lm(
        ModelFolder(str(folder)), torch.float32, torch.device("cpu")
    )


@pytest.fixture(scope="session")
def chat_tokenizer(tmp_path_factory, pairs):
    texts = [side for pair in pairs for side in pair]
    return save_chat_tokenizer(tmp_path_factory.mktemp("chat-tokenizer"), texts)


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory, chat_tokenizer):
    """Makes a model with one of `chat_models.TEMPLATES`, or with none."""
    return lambda *args, **kwargs: save_chat_model(
        tmp_path_factory.mktemp("chat"), chat_tokenizer, *args, **kwargs
    )
