"""`llmmt nmt import`: a fairseq checkpoint, such as JParaCrawl's, as a Hugging Face folder."""

import shutil
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from llmmt.corpus.languages import LangsField, best_matches
from llmmt.corpus.lines import read_lines
from llmmt.runtime.distributed import process_group
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import require_file
from llmmt.runtime.language_codes import guess_tag
from llmmt.runtime.manifest import Manifest
from llmmt.runtime.outputs import Output, OutputJob
from llmmt.runtime.progress import say
from llmmt.runtime.settings import Role, Settings, stage
from llmmt.tokens.seq2seq.vocabulary import write_marian_tables

_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
_FEWEST_SHARED_PIECES = 0.5
BothSides = Annotated[list[Path], Field(min_length=2, max_length=2)]


class NmtImportSettings(Settings):
    """There are none: the checkpoint describes the model."""


class NmtImportJob(NmtImportSettings, OutputJob):
    checkpoint: Annotated[Path, Role.POSITIONAL]
    """The fairseq checkpoint, such as big.pretrain.pt."""
    langs: LangsField
    """The direction that it translates, as in en-ja."""
    pieces: BothSides
    """The SentencePiece models of the source and of the target."""
    dictionaries: BothSides | None = None
    """The source's and the target's. By default dict.LANG.txt beside the checkpoint."""

    def dictionary_files(self) -> list[Path]:
        return self.dictionaries or [_dictionary(self.checkpoint.parent, x) for x in self.langs]

    def output(self) -> Output:
        inputs = {"checkpoint": [self.checkpoint], "pieces": self.pieces}
        return Output("nmt import", self, inputs | {"dictionaries": self.dictionary_files()})


@stage(NmtImportJob)
def nmt_import(job: NmtImportJob) -> Manifest:
    """Convert a fairseq Transformer, for `llmmt translate` and for transformers."""
    require_file(job.checkpoint)
    tables = list(map(_tokens, job.dictionary_files(), job.pieces))
    return process_group().on_main(lambda: job.output().finished() or _import(job, tables))


def _dictionary(folder: Path, code: str) -> Path:
    """`dict.ja.txt`, or the one that spells this language in another way."""
    files = sorted(folder.glob("dict.*.txt"))
    found = best_matches(code, [file.stem.removeprefix("dict.") for file in files])
    return files[found[0]] if len(found) == 1 else folder / f"dict.{code}.txt"


def _tokens(dictionary: Path, pieces: Path) -> list[str]:
    """A dictionary's tokens in the order of fairseq's ids, which are not SentencePiece's."""
    from sentencepiece import SentencePieceProcessor

    words = [line.rpartition(" ")[0] for line in read_lines(require_file(dictionary))]
    if not words or not all(words) or len({*_SPECIALS, *words}) < len(_SPECIALS) + len(words):
        raise LlmmtError(f"{dictionary} must have a new token and its count on each line.")
    try:
        model = SentencePieceProcessor(str(require_file(pieces)))
    except (OSError, RuntimeError):
        raise LlmmtError(f"{pieces} is not a SentencePiece model. Check --pieces.") from None
    # The commonest, as a dictionary's tail is full of characters that the model never learnt.
    common = model.piece_to_id(words[:1000])
    if 1 - common.count(model.unk_id()) / len(common) < _FEWEST_SHARED_PIECES:
        raise LlmmtError(
            f"{pieces} lacks most tokens of {dictionary}. Give the --pieces that the model was "
            "trained with, the source's first."
        )
    return _SPECIALS + words


def _import(job: NmtImportJob, tables: list[list[str]]) -> Manifest:
    say(f"nmt import: reading {job.checkpoint}")
    from llmmt.convert.fairseq import fsmt_model, read_checkpoint
    from llmmt.models.saving import save_model

    arguments, state = read_checkpoint(job.checkpoint)
    trained_for = [str(guess_tag(arguments.get(x) or "")) for x in ("source_lang", "target_lang")]
    if trained_for[0] == job.langs.target or trained_for[1] == job.langs.source:
        raise LlmmtError(
            f"{job.checkpoint} translates {trained_for[0]}-{trained_for[1]}, not {job.langs}. "
            "Import the other direction's checkpoint."
        )
    model = fsmt_model(arguments, state, job.langs)
    _check_sizes(job, tables, model.config)
    with job.output().writing() as draft:
        save_model(model, {}, draft.path)
        write_marian_tables(draft.path, job.langs, *tables)
        for side, file in zip(("source", "target"), job.pieces, strict=True):
            shutil.copyfile(file, draft.path / f"{side}.spm")
        draft.manifest.results = {"parameters": model.num_parameters()}
    return draft.manifest


def _check_sizes(job: NmtImportJob, tables: list[list[str]], config: Any) -> None:
    sizes = config.src_vocab_size, config.tgt_vocab_size
    for file, tokens, size in zip(job.dictionary_files(), tables, sizes, strict=True):
        if len(tokens) != size:
            raise LlmmtError(
                f"{file} gives {len(tokens):,} tokens, but {job.checkpoint} has {size:,}. "
                "Use the dictionaries that came with it."
            )
