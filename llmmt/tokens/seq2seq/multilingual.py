"""The tokenizers of T5, MADLAD, mBART and M2M100, and how each is told the direction."""

import re
from collections.abc import Sequence
from typing import Any

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs
from llmmt.tokens.seq2seq.tokenizers import Tags, choose_code
from llmmt.tokens.tokenizer import Tokenizer, reading_text_only, text_ids

_MADLAD_TAG = re.compile(r"<2([a-z]{2,3}(?:[_-]\w+)*)>")
_MADLAD_TAG_IDS = range(1024)  # they follow the special tokens
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")


class T5Pieces:
    """T5's sources open with a task's words from its config, and MADLAD's with `<2de>`."""

    def __init__(self, tokenizer: Tokenizer, config: dict[str, Any], name: str) -> None:
        self._tokenizer, self._name, self.end_id = tokenizer, name, tokenizer.end_id
        self._unknown_id = tokenizer.token_id("<unk>")
        self._prefixes = {
            Langs.stored("-".join(task.groups())): settings["prefix"].strip()
            for key, settings in (config.get("task_specific_params") or {}).items()
            if (task := _T5_TASK.fullmatch(key))
        }
        pieces = (tokenizer.decode([id_]).strip() for id_ in _MADLAD_TAG_IDS[: len(tokenizer)])
        self._codes = [tag[1] for piece in pieces if (tag := _MADLAD_TAG.fullmatch(piece))]
        self.directions = [] if self._codes else list(map(str, self._prefixes))

    def tags(self, langs: Langs) -> Tags:
        if self._codes:
            prefix = f"<2{choose_code(langs.target, self._codes, self._name)}>"
        elif known := langs.closest(self._prefixes):
            prefix = self._prefixes[known]
        else:
            raise UnknownDirection(
                f"{self._name} has a task for {', '.join(self.directions) or 'no direction'}, not "
                f"for {langs}. If it was trained with other words, translate with them as "
                "--prompt."
            )
        return Tags(self.encode([prefix])[0], [], [self.end_id])

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        return self._tokenizer.encode(sources)

    encode_targets = encode

    def decode(self, ids: Sequence[int]) -> str:
        # transformers leaves the unknown token out, where SentencePiece would write ⁇.
        return self._tokenizer.decode([id_ for id_ in ids if id_ != self._unknown_id])


class FairseqPieces:
    """mBART and M2M100. Their language tokens' ids are listed only in transformers' classes."""

    def __init__(self, folder: str, config: dict[str, Any], name: str) -> None:
        from transformers import AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._name, self.end_id = name, self._tokenizer.eos_token_id
        backend = getattr(self._tokenizer, "backend_tokenizer", None)  # M2M100 has none
        self._text_backend = backend and reading_text_only(backend)
        ids = self._tokenizer.lang_code_to_id
        # mBART's regions, as in en_XX and de_DE, tell nothing apart.
        self._codes = {code.partition("_")[0]: id_ for code, id_ in ids.items()}
        self._tag_comes_last = bool(self._tokenizer.suffix_tokens[1:])
        fixed = {config.get("forced_bos_token_id"), config.get("decoder_start_token_id")}
        self._only_target = next((c for c, id_ in self._codes.items() if id_ in fixed), None)
        self.directions: list[str] = []

    def tags(self, langs: Langs) -> Tags:
        source, target = (choose_code(code, list(self._codes), self._name) for code in langs)
        if self._only_target not in (None, target):
            raise UnknownDirection(
                f"{self._name} translates only into {self._only_target}, not {langs}. "
                "Use a model that was trained for that direction."
            )
        if self._tag_comes_last:  # the first mBART, whose decoder starts from the target's tag
            return Tags([], [], [self.end_id, self._codes[source]], start=self._codes[target])
        return Tags([self._codes[source]], [self._codes[target]], [self.end_id])

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        if self._text_backend:
            return text_ids(self._text_backend, sources)
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self._tokenizer(list(sources), **options).input_ids if sources else []

    encode_targets = encode

    def decode(self, ids: Sequence[int]) -> str:
        untagged = [id_ for id_ in ids if id_ not in self._codes.values()]
        return self._tokenizer.decode(
            untagged, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
