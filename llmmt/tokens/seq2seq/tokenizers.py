"""The tokenizers of translation models, run by the libraries that their files were made for."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs, bare_code, best_matches
from llmmt.runtime.language_codes import guess_tag
from llmmt.tokens.tokenizer import open_tokenizer_json, text_ids

_LANGUAGE_TOKEN = re.compile(">>[A-Za-z].*<<")
_ISO_CODES = {"kr": "kau", "tw": "twi"}
"""In a published model these are Kanuri and Twi, though in a corpus they mean Korea and Taiwan."""


class Tags(NamedTuple):
    """The special tokens around a sentence, which tell a multilingual model the direction."""

    source: list[int]
    """The tokens before the source."""
    target: list[int]
    """The tokens that the output is forced to begin with."""
    ending: list[int]
    """The tokens after the source."""
    start: int | None = None
    """The decoder's first input, if it depends on the direction."""


class Seq2SeqTokenizer(Protocol):
    end_id: int
    directions: list[str]
    """The one that it translates, or none for a multilingual model."""

    def tags(self, langs: Langs) -> Tags:
        """Refuses a direction that the model does not translate."""

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        """Without special tokens."""

    def encode_targets(self, targets: Sequence[str]) -> list[list[int]]: ...

    def decode(self, ids: Sequence[int]) -> str: ...


def choose_code(wanted: str, codes: list[str], model: str) -> str:
    """The model's own code for a language."""
    found = [codes[index] for index in best_matches(wanted, list(map(_as_iso, codes)))]
    # OPUS-MT may have both `zho` and `cmn_Hans`: take the one that says most.
    found = [code for code in found if "_" in code] or found
    if len(found) == 1 or len({str(guess_tag(code)) for code in found}) == 1:
        return found[0]
    alike = [code for code in codes if bare_code(code) == bare_code(wanted)]
    remedy = f"Choose from: {', '.join(alike)}." if alike else "Check --langs."
    raise UnknownDirection(f"{model} has no one token for the language {wanted}. {remedy}")


def _as_iso(code: str) -> str:
    language, underscore, rest = code.partition("_")
    return _ISO_CODES.get(language, language) + underscore + rest


def _covers(declared: str | None, wanted: str, families: bool) -> bool:
    """Whether a model's declared language, or group such as `de+nl` or `gem`, holds `wanted`."""
    from babel import Locale

    codes = (declared or "mul").split("+")
    names = Locale("en").languages.keys() - {"mul"}
    is_family = any(len(code) > 2 and bare_code(code) not in names for code in codes)
    if not families:  # llmmt's own model, whose codes are its user's
        return bool(best_matches(wanted, codes))
    return is_family or bool(best_matches(wanted, list(map(_as_iso, codes))))


class MarianPieces:
    """Marian's tokenizer: SentencePiece cuts the text, and vocab.json gives the ids."""

    def __init__(self, folder: Path, name: str) -> None:
        from sentencepiece import SentencePieceProcessor

        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        self._name, self._declared = name, (config.get("source_lang"), config.get("target_lang"))
        self._families = not config.get("one_direction")
        self.directions: list[str] = []
        direction = "{}-{}".format(*self._declared)
        with suppress(ValueError):  # it names a group of languages, or one language twice
            read = Langs.parse if self._families else Langs.stored
            self.directions.append(str(read(direction)))
        self._source, self._target = (
            SentencePieceProcessor(str(folder / f"{side}.spm")) for side in ("source", "target")
        )
        target_table = "target_vocab.json" if config.get("separate_vocabs") else "vocab.json"
        ids, target_ids = (
            json.loads((folder / n).read_bytes()) for n in ("vocab.json", target_table)
        )
        self.source_tokens, self.target_tokens = (sorted(t, key=t.get) for t in (ids, target_ids))
        self.end_id = ids["</s>"]
        self._codes = {t[2:-2]: ids[t] for t in ids if _LANGUAGE_TOKEN.fullmatch(t)}
        specials = {"</s>", "<s>", "<pad>", "<mask>"}
        self._source_ids, self._target_ids = (
            {token: id_ for token, id_ in table.items() if token not in specials}
            for table in (ids, target_ids)
        )
        self._silent = {target_ids[token] for token in specials & target_ids.keys()}

    def tags(self, langs: Langs) -> Tags:
        source, target = self._declared
        # Two variants of one language, such as pt and pt_br, cover each other.
        is_reversed = self.directions == [str(langs.reversed)]
        reads = _covers(source, langs.source, self._families) and not is_reversed
        if not reads or not (self._codes or _covers(target, langs.target, self._families)):
            raise UnknownDirection(
                f"{self._name} translates {source}-{target}, not {langs}. "
                "Use a model that was trained for that direction."
            )
        if not self._codes:
            return Tags([], [], [self.end_id])
        code = choose_code(langs.target, list(self._codes), self._name)
        return Tags([self._codes[code]], [], [self.end_id])

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        return _looked_up(self._source.encode(list(sources), out_type=str), self._source_ids)

    def encode_targets(self, targets: Sequence[str]) -> list[list[int]]:
        return _looked_up(self._target.encode(list(targets), out_type=str), self._target_ids)

    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self.target_tokens[id_] for id_ in ids if id_ not in self._silent]
        # A shared table holds pieces that the target's model lacks and leaves as they are.
        return self._target.decode_pieces(pieces).replace("▁", " ") if pieces else ""


def _looked_up(rows: list[list[str]], ids: dict[str, int]) -> list[list[int]]:
    unknown = ids["<unk>"]
    return [[ids.get(piece, unknown) for piece in row] for row in rows]


class NllbPieces:
    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self.directions: list[str] = []
        self._backend = open_tokenizer_json(folder / "tokenizer.json")
        self._backend.encode_special_tokens = True
        ids = self._backend.get_vocab()
        self.source_tokens = self.target_tokens = sorted(ids, key=ids.__getitem__)
        self.end_id = ids["</s>"]
        added = self._backend.get_added_tokens_decoder().items()
        self._codes = {token.content: id_ for id_, token in added if token.content[3:4] == "_"}

    def tags(self, langs: Langs) -> Tags:
        codes = list(self._codes)
        source, target = (self._codes[choose_code(code, codes, self._name)] for code in langs)
        return Tags([source], [target], [self.end_id])

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        return text_ids(self._backend, sources)

    encode_targets = encode

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=True)
