"""A tokenizer that transformers, and so vLLM, reads exactly as llmmt does.

transformers 5 rebuilds a tokenizer from the name of its class, and gets rinna's wrong with no
error. An export therefore holds a complete tokenizer.json and names only the generic class.
"""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import write_json
from llmmt.tokens.tokenizer import Tokenizer

PROBES = (
    "The teacher bought a red bicycle in Kyoto for 12,000 yen.",
    "先生は京都で赤い自転車を買いました。",
    " Two  spaces,\na new line: 𠮷鬱 😀 ＡＢＣ ｶﾀｶﾅ Grüße ",
)
_SPACE = "▁"


def save_portable(
    tokenizer: Tokenizer, folder: Path, start_token: bool, texts: Sequence[str]
) -> None:
    """Write the tokenizer into `folder`, and check on `texts` that transformers agrees with it."""
    if tokenizer.definition.suffix == ".json":
        portable = tokenizers.Tokenizer.from_file(str(tokenizer.definition))
        portable.no_truncation()
        portable.no_padding()
    else:
        portable = _from_sentencepiece(tokenizer.definition)
        shutil.copyfile(tokenizer.definition, folder / "spiece.model")  # llmmt goes on using this
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": portable.id_to_token(tokenizer.end_id),
        "clean_up_tokenization_spaces": False,
        "split_special_tokens": True,
    }
    start = []
    if tokenizer.start_id is not None:
        config["bos_token"] = portable.id_to_token(tokenizer.start_id)
        start = [tokenizer.start_id] if start_token else []
    portable.post_processor = processors.TemplateProcessing(
        single=[*("start" for _ in start), "$A"],
        special_tokens=[
            {"id": "start", "ids": [id_], "tokens": [config["bos_token"]]} for id_ in start
        ],
    )
    portable.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", config)
    _check_agreement(tokenizer, folder, start, [*PROBES, *texts])


def _check_agreement(ours: Tokenizer, folder: Path, start: list[int], texts: list[str]) -> None:
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    for text, ids in zip(texts, ours.encode(texts), strict=True):
        known = [id_ for id_ in ids if "⁇" not in ours.decode([id_])]  # SentencePiece's unknown
        read_back = theirs.decode(known, skip_special_tokens=True)
        if theirs.encode(text) != start + ids or read_back.strip() != ours.decode(known).strip():
            raise LlmmtError(
                f"transformers would read {text!r} differently from the tokenizer in "
                f"{ours.folder}, so an export would mistranslate. Use the model with llmmt itself."
            )


def _from_sentencepiece(definition: Path) -> Any:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    proto = ModelProto.FromString(definition.read_bytes())
    spec, kinds = proto.normalizer_spec, ModelProto.SentencePiece
    portable = tokenizers.Tokenizer(_piece_model(proto))

    steps: list[Any] = []
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        steps.append(normalizers.Replace(tokenizers.Regex(r"\A +| +\z| (?= )"), ""))
    if spec.add_dummy_prefix:
        steps.append(normalizers.Prepend(_SPACE))
    portable.normalizer = normalizers.Sequence([*steps, normalizers.Replace(" ", _SPACE)])
    portable.decoder = decoders.Sequence(
        [
            decoders.Replace(_SPACE, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=int(spec.add_dummy_prefix)),
        ]
    )
    special = (kinds.CONTROL, kinds.UNKNOWN)
    names = [piece.piece for piece in proto.pieces if piece.type in special]
    portable.add_special_tokens(names)
    # Text that spells <s> or <0x0A> is cut after its first character, so that it stays text.
    spelt = [f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in names]
    pattern = tokenizers.Regex("|".join([*spelt, "<(?=0x[0-9A-F]{2}>)"]))
    portable.pre_tokenizer = pre_tokenizers.Split(pattern, "merged_with_previous")
    return portable


def _piece_model(proto: Any) -> Any:
    trainer, pieces = proto.trainer_spec, proto.pieces
    if trainer.model_type == trainer.UNIGRAM:
        scored = [(piece.piece, piece.score) for piece in pieces]
        return models.Unigram(scored, trainer.unk_id, trainer.byte_fallback)
    ids = {piece.piece: id_ for id_, piece in enumerate(pieces)}
    merges = [
        (piece.piece[:cut], piece.piece[cut:])
        for piece in sorted(pieces, key=lambda piece: -piece.score)
        for cut in range(1, len(piece.piece))
        if piece.type == piece.NORMAL and piece.piece[:cut] in ids and piece.piece[cut:] in ids
    ]
    unknown = pieces[trainer.unk_id].piece
    return models.BPE(
        ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=trainer.byte_fallback
    )
