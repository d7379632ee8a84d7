"""Saves a tokenizer so that transformers 4 and 5, and so vLLM, read it exactly as llmmt does.

transformers 5 rebuilds a tokenizer from the name of its class, and gets rinna's wrong with no
error. A saved model therefore holds a complete tokenizer.json and names only the generic class.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, processors

from llmmt.runtime.files import write_json
from llmmt.runtime.fingerprint import fingerprint
from llmmt.tokens.tokenizer import SAME_IDS, Tokenizer, splitting_up

PROBES = (
    "The teacher bought a red bicycle in Kyoto for 12,000 yen.",
    "先生は京都で赤い自転車を買いました。",
    " Two  spaces,\na new line: 𠮷鬱 😀 ＡＢＣ ｶﾀｶﾅ Grüße ",
)
_SPACE = "▁"
_KEPT_SETTINGS = ("chat_template", "model_max_length", "padding_side")


def save_portable(
    tokenizer: Tokenizer, folder: Path, start_token: bool, split_special_tokens: bool = False
) -> None:
    """Copy the tokenizer's files, then make tokenizer.json and its config complete.

    `start_token` says whether it adds that token, and `split_special_tokens` whether it reads
    the text `</s>` as characters. A tokenizer.json that is already right stays unchanged.
    """
    same_ids, file = tokenizer.fingerprints, folder / "tokenizer.json"
    if not folder.samefile(tokenizer.folder):
        tokenizer.copy_to(folder)
    config = _generic_config(tokenizer)
    if is_json := tokenizer.definition.suffix == ".json":
        portable = tokenizers.Tokenizer.from_file(str(file))
    else:
        portable = _from_sentencepiece(tokenizer.definition)
        added = sorted(tokenizer.special_tokens.items(), key=lambda item: item[1])
        portable.add_special_tokens([token for token, _ in added])
        config["added_tokens_decoder"] = {
            str(id_): {"content": token, "special": True, "normalized": False}
            for token, id_ in added
        }
        if tokenizer.definition.name != "spiece.model":  # the name that outranks tokenizer.json
            shutil.copyfile(tokenizer.definition, folder / "spiece.model")
    start = tokenizer.opening(start_token)
    adds_only_start = portable.encode("").ids == start and not portable.truncation
    if not (is_json and adds_only_start and not portable.padding):
        portable.no_truncation()
        portable.no_padding()
        portable.post_processor = processors.TemplateProcessing(
            single=[*("start" for _ in start), "$A"],
            special_tokens=[
                {"id": "start", "ids": [id_], "tokens": [tokenizer.token(id_)]} for id_ in start
            ],
        )
        portable.save(str(file))
    if is_json and same_ids != [fingerprint([file])]:
        config[SAME_IDS] = {fingerprint([file]): same_ids}
    # transformers 4 overwrites the pre-tokenizer's setting with this one.
    config["add_prefix_space"] = getattr(portable.pre_tokenizer, "add_prefix_space", False)
    config |= {"add_bos_token": bool(start), "split_special_tokens": split_special_tokens}
    write_json(folder / "tokenizer_config.json", config)


def _generic_config(tokenizer: Tokenizer) -> dict[str, Any]:
    """The named tokens and the chat template, without the settings of a particular class."""
    config = {key: tokenizer.config[key] for key in _KEPT_SETTINGS if key in tokenizer.config}
    named = tokenizer.named_tokens.items()
    config |= {name: token for name, token in named if token in tokenizer.special_tokens}
    if isinstance(extra := tokenizer.config.get("extra_special_tokens"), dict):
        config["extra_special_tokens"] = extra  # transformers 4 fails on the list that 5 saves
    return config | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": None if tokenizer.start_id is None else tokenizer.token(tokenizer.start_id),
        "eos_token": tokenizer.token(tokenizer.end_id),
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
    }


def misread_text(
    ours: Tokenizer, folder: Path, texts: Sequence[str] = (), auto: bool = False
) -> str | None:
    """A probe or one of `texts` that the tokenizer saved in `folder` gets wrong in transformers."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    kind = AutoTokenizer if auto else PreTrainedTokenizerFast
    theirs = kind.from_pretrained(folder, trust_remote_code=False, split_special_tokens=True)
    texts = [*PROBES, *texts]
    for text, ids in zip(texts, ours.encode_unguarded(texts), strict=True):
        known = [id_ for id_ in ids if "⁇" not in ours.decode([id_])]  # SentencePiece's unknown
        read_back = theirs.decode(known, skip_special_tokens=True)
        same_text = read_back.strip() == ours.decode(known).strip()
        if theirs.encode(text, add_special_tokens=False) != ids or not same_text:
            return text
    return None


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
    # So that text which spells <s> or <0x0A> stays text.
    portable.pre_tokenizer = splitting_up(names, "<(?=0x[0-9A-F]{2}>)")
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
