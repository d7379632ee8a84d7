"""Learning new tokens: BPE training, continued from what the tokenizer already gives."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import tokenizers

from llmmt.tokens.extension.vocabularies import Vocabulary

_SPACE = "▁"
_FIRST_SYMBOL = 0x10000  # a million code points follow, and none is white space
_MOST_PIECES = 16


def add_tokens(
    vocabulary: Vocabulary, texts: Sequence[str], count: int, min_count: int
) -> dict[int, list[int]]:
    """Add up to `count` tokens that occur `min_count` times in `texts`.

    Returns each new id with its pieces: the old ids that spelt the token before. A character that
    used to be unknown has none.
    """
    pieces: dict[int, list[int]] = {}
    ids = {token: id_ for id_, token in enumerate(vocabulary.tokens)}

    def add(token: str, old_ids: list[int], merged_from: tuple[int, int] | None = None) -> None:
        ids[token] = len(vocabulary.tokens)
        pieces[ids[token]] = old_ids
        vocabulary.add(token, merged_from)

    if not vocabulary.is_byte_level:
        # Here merges join characters, so a character that falls back to bytes needs a token first.
        seen = Counter(chain.from_iterable(vocabulary.normalized(texts))).most_common()
        missing = [c for c, n in seen if n >= min_count and c not in ids and not c.isspace()]
        for character in missing[: (count + 1) // 2]:
            spelt = (f"<0x{byte:02X}>" for byte in character.encode())
            add(character, [ids[token] for token in spelt if token in ids])

    ids_of_symbols = {_symbol(id_): id_ for id_ in range(len(vocabulary.tokens))}
    for left, right in _learn_merges(vocabulary, texts, count, min_count):
        if len(pieces) == count:
            break
        if left in ids_of_symbols and right in ids_of_symbols:
            pair = ids_of_symbols[left], ids_of_symbols[right]
            token = "".join(vocabulary.tokens[id_] for id_ in pair)
            if token not in ids:  # a second route to an old token would change old text's ids
                add(token, [old for id_ in pair for old in pieces.get(id_, [id_])], pair)
                ids_of_symbols[left + right] = ids[token]
    return pieces


def _learn_merges(
    vocabulary: Vocabulary, texts: Sequence[str], count: int, min_count: int
) -> list[list[str]]:
    """The commonest first. Each token is written as one character, for the library's trainer."""
    symbols = list(_symbols(vocabulary))
    words = (
        "".join(map(symbols.__getitem__, pretoken)) for pretoken in vocabulary.pretokens(texts)
    )
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(symbols) + 2 * count,  # with spares for the merges that are left out
        initial_alphabet=[_symbol(id_) for id_ in range(len(symbols))],
        min_frequency=min_count,
        max_token_length=_MOST_PIECES,
        show_progress=False,
    )
    learner.train_from_iterator(words, trainer)
    return json.loads(learner.to_str())["model"]["merges"]


def _symbols(vocabulary: Vocabulary) -> Iterator[str]:
    """Each token's character, with a space where no merge may cross.

    A byte-level tokenizer has already split the text. The others join letters within a word.
    """
    for id_, token in enumerate(vocabulary.tokens):
        is_letters = all(unicodedata.category(c)[0] in "LM" for c in token.removeprefix(_SPACE))
        if id_ in vocabulary.reserved or not (vocabulary.is_byte_level or is_letters):
            yield " "
        else:
            yield " " * token.startswith(_SPACE) + _symbol(id_)


def _symbol(id_: int) -> str:
    return chr(_FIRST_SYMBOL + id_)
