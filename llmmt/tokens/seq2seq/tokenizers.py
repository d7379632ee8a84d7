"""The tokenizers of translation models, run by the libraries that their files were made for."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from llmmt.corpus.identify import UnknownDirection
from llmmt.corpus.languages import Langs, bare_code

_OPUS_CODES = {"jap": "ja"}
_LANGUAGE_TOKEN = re.compile(">>[A-Za-z].*<<")


class Tags(NamedTuple):
    """The language tokens of a multilingual model."""

    source: list[int]
    """They open the source."""
    target: list[int]
    """The output is made to open with them."""


class Seq2SeqTokenizer(Protocol):
    source_tokens: list[str]
    target_tokens: list[str]
    end_id: int
    directions: list[str]
    """The one that it translates, or none for a multilingual model."""

    def tags(self, langs: Langs) -> Tags:
        """Refuses a direction that the model does not translate."""

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        """Without special tokens."""

    def decode(self, ids: Sequence[int]) -> str: ...


def _language(code: str) -> str:
    """`de`, for `de`, `deu` or `deu_Latn`."""
    from babel.core import get_global

    bare = bare_code(code)
    return bare_code(_OPUS_CODES.get(bare) or get_global("language_aliases").get(bare, bare))


def _choose_code(wanted: str, codes: list[str], model: str) -> str:
    """The model's own code for a language, in the usual script if it knows several."""
    from babel.core import get_global

    language, _, variant = wanted.partition("_")
    alike = [code for code in codes if _language(code) == _language(language)]
    is_script = len(variant) == 4  # and not a region, for which the language's own token will do
    fit = [x for x in alike if not is_script or x.partition("_")[2].lower() in ("", variant)]
    likely = get_global("likely_subtags")
    usual = likely.get(f"{language}_{variant.upper()}") or likely.get(_language(language), "")
    for fitting in (
        [code for code in codes if code.lower() == wanted],
        [code for code in fit if code.partition("_")[2].lower() == variant],
        [code for code in fit if code.partition("_")[2] in usual.split("_")],
        fit,
    ):
        if len(fitting) == 1:
            return fitting[0]
    remedy = f"Choose from: {', '.join(alike).lower()}." if alike else "Check --langs."
    raise UnknownDirection(f"{model} has no one token for the language {wanted}. {remedy}")


def _covers(declared: str | None, wanted: str, families: bool) -> bool:
    """OPUS-MT names groups too, as `de+nl`, `gem` or `ROMANCE`. A family is taken on trust."""
    from babel import Locale

    for code in (declared or "mul").split("+"):
        language = _language(code)
        is_family = language == "mul" or (len(code) > 2 and language not in Locale("en").languages)
        variants = {name.lower().partition("_")[2] for name in (code, wanted)} - {""}
        if (families and is_family) or (language == _language(wanted) and len(variants) < 2):
            return True
    return False


class MarianPieces:
    """Ids come from a table of their own, not from the SentencePiece models."""

    def __init__(self, folder: Path, name: str) -> None:
        from sentencepiece import SentencePieceProcessor

        config = json.loads((folder / "tokenizer_config.json").read_bytes())
        self._name, self._declared = name, (config.get("source_lang"), config.get("target_lang"))
        self._families = not config.get("one_direction")
        self.directions: list[str] = []
        with suppress(ValueError):  # it names a group of languages, or one language twice
            self.directions.append(str(Langs.parse("{}-{}".format(*self._declared))))
        self._source, self._target = (
            SentencePieceProcessor(str(folder / f"{side}.spm")) for side in ("source", "target")
        )
        target_table = "target_vocab.json" if config.get("separate_vocabs") else "vocab.json"
        ids, target_ids = (
            json.loads((folder / n).read_bytes()) for n in ("vocab.json", target_table)
        )
        self.source_tokens, self.target_tokens = (sorted(t, key=t.get) for t in (ids, target_ids))
        self.end_id, self._unknown = ids["</s>"], ids["<unk>"]
        self._codes = {t[2:-2]: ids[t] for t in ids if _LANGUAGE_TOKEN.fullmatch(t)}
        specials = {"</s>", "<s>", "<pad>", "<mask>"}
        self._text_ids = {token: id_ for token, id_ in ids.items() if token not in specials}
        self._silent = {target_ids[token] for token in specials & target_ids.keys()}

    def tags(self, langs: Langs) -> Tags:
        source, target = self._declared
        # Two variants of one language, such as pt and pt_br, cover each other.
        reads = _covers(source, langs.source, self._families) and langs != (target, source)
        if not reads or not (self._codes or _covers(target, langs.target, self._families)):
            raise UnknownDirection(
                f"{self._name} translates {source}-{target}, not {langs}. "
                "Use a model that was trained for that direction."
            )
        if not self._codes:
            return Tags([], [])
        return Tags([self._codes[_choose_code(langs.target, list(self._codes), self._name)]], [])

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        rows = self._source.encode(list(sources), out_type=str)
        return [[self._text_ids.get(piece, self._unknown) for piece in row] for row in rows]

    def decode(self, ids: Sequence[int]) -> str:
        pieces = [self.target_tokens[id_] for id_ in ids if id_ not in self._silent]
        # A shared table holds pieces that the target's model lacks and leaves as they are.
        return self._target.decode_pieces(pieces).replace("▁", " ") if pieces else ""


class NllbPieces:
    def __init__(self, folder: Path, name: str) -> None:
        import tokenizers

        self._name = name
        self.directions: list[str] = []
        self._backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True
        ids = self._backend.get_vocab()
        self.source_tokens = self.target_tokens = sorted(ids, key=ids.__getitem__)
        self.end_id = ids["</s>"]
        added = self._backend.get_added_tokens_decoder().items()
        self._codes = {token.content: id_ for id_, token in added if token.content[3:4] == "_"}

    def tags(self, langs: Langs) -> Tags:
        codes = list(self._codes)
        return Tags(*([self._codes[_choose_code(code, codes, self._name)]] for code in langs))

    def encode(self, sources: Sequence[str]) -> list[list[int]]:
        rows = self._backend.encode_batch_fast(list(sources), add_special_tokens=False)
        return [row.ids for row in rows]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=True)
