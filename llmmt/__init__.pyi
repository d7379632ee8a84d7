# Generated from the stages' settings by `make stubs`. Do not edit.
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypeAlias

from datasets import Dataset

from llmmt.corpus.languages import Langs
from llmmt.runtime.errors import LlmmtError as LlmmtError
from llmmt.stages.translate.translator import Translator as _Translator
from llmmt.metrics.scores import Score
from llmmt.recipe.run import Outcome
from llmmt.recipe.status import RunStatus
from llmmt.report.plans import Forecast
from llmmt.report.terminal import PrintableEvaluation
from llmmt.runtime.manifest import Manifest
from llmmt.stages.data.sets import SetStatus
from llmmt.stages.doctor.findings import Checkup

StrPath: TypeAlias = str | PathLike[str]

def run(
    recipe: StrPath,
    overrides: str | Mapping[str, Any] | Sequence[str] = ...,
    *,
    out: StrPath,
    dry_run: bool = False,
    overwrite: bool = False,
    redo: str | Sequence[str] = ...,
) -> Outcome | Any:
    r"""Run a recipe: prepare the data, train each system, translate the tests, and compare.

    Args:
        recipe: A YAML file, or a shipped recipe's name, such as demo.
        overrides: Changes to it, as in sft.epochs=3 systems.mono=false.
        out: The run's folder.
        dry_run: List each step's state, time and disk, and the downloads, and do nothing.
        overwrite: Replace trained models whose data or settings have changed.
        redo: Steps to do again though they are up to date, with commas between: sft/mix, a whole folder such as rows, or report.
    """

def status(
    run: StrPath,
) -> RunStatus:
    r"""Show a running or stopped run: its steps, loss, speed and the time left.

    Args:
        run: The folder of a recipe's run, or the --out of one training or synthesis job.
    """

def init(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    langs: str | Langs,
    model: StrPath,
    test: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    out: StrPath = ...,
) -> str:
    r"""Write a commented recipe that tests training against the model that it starts from.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        langs: The source and the target language, as in en-ja.
        model: The base model's folder or hub name.
        test: A test set, in the same forms as the corpus.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        out: The file to write.
    """

def doctor(
    folder: StrPath = ...,
    *,
    checks: str | Sequence[Literal['driver', 'compiler', 'memory', 'disk', 'all-reduce', 'training', 'fp8', 'decoding', 'comet']] = ...,
    time_limit: float = 300,
) -> Checkup:
    r"""Check this machine, and compare the fast paths with plain PyTorch on small random models.

    Args:
        folder: Where your runs will be written. Its disk is timed.
        checks: The checks to run, with commas between.
        time_limit: Seconds after which one check counts as hung.
    """

def cat(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    langs: str | Langs,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
) -> None:
    r"""Print a corpus as source, tab, target.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        langs: The source and the target language, as in en-ja.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
    """

def list_sets(
) -> list[SetStatus]:
    r"""List the public data sets. A set's name works wherever a corpus does.
    """

def fetch(
    names: StrPath | Sequence[str],
    *,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    copy: StrPath | Sequence[StrPath] | None = None,
    langs: str | Langs | None = None,
) -> list[SetStatus]:
    r"""Download public data sets into the cache, or take them from your own copy.

    Args:
        names: Sets from `llmmt data list`.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        copy: Your own copy, in place of a download: its archive, its unpacked folder, or its files.
        langs: The one direction that your copy holds, as in en-ja.
    """

def gather(
    parts: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Mapping[str, Any]] | Sequence[str | Any],
    *,
    out: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    seed: int = 0,
    weights: Sequence[float] | None = None,
) -> Manifest:
    r"""Join corpora, or samples of them, into one file of source, tab, target.

    Args:
        parts: Files, sets' names, or JSON such as '{"corpus": "kftt-train", "sample": 10000}'.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        seed: The seed of the samples.
        weights: How many times to write each part, as in 3 1. A fraction takes that share at random.
    """

def exclude(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    held_out: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Mapping[str, Any]] | Sequence[str | Any],
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    overlap: Literal['remove', 'count'] = 'remove',
    holds: Literal['pairs', 'text', 'triples'] = 'pairs',
    triples: str | Sequence[int | str] | None = None,
    tag: str | None = None,
) -> Manifest:
    r"""Remove the pairs that share a side with a held-out set, whatever their case or spacing.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        held_out: Test and dev sets: files, or public sets' names, which count in all their directions.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        overlap: remove writes the pairs that do not overlap; count writes those that do, for inspection.
        holds: What the corpus and the result hold: pairs, monolingual text in the source language, or the preference triples of `llmmt align`, which are written as JSON Lines.
        triples: The triples' columns or keys, as in 1,2,3, unless they are source, chosen and rejected.
        tag: The mark that opens back-translated sources. They are compared without it.
    """

def side(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    side: Literal['source', 'target'],
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
) -> Manifest:
    r"""Write one side of a corpus, a sentence a line.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        side: Which side.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
    """

def filter(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    encoder: StrPath = 'setu4993/LEALLA-large',
    min: float | None = None,
    max: float | None = None,
    min_qe: float | None = None,
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    rules: str | Sequence[Literal['duplicate', 'copy', 'ratio', 'language']] = ...,
    pooling: Literal['auto', 'pooler', 'cls', 'mean'] = 'auto',
    precision: Literal['auto', 'fp16', 'fp32'] = 'auto',
    shard_size: int = 16384,
) -> Manifest:
    r"""Keep the pairs that pass the rules, have a cosine in [min, max), and reach any min_qe.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        encoder: LEALLA or any sentence-transformers model, by hub name or folder; or none, for rules only.
        min: The lowest cosine kept. By default 0.4 for LEALLA-large, and else derived from the data.
        max: Cosines from here up are dropped. By default 0.95 for LEALLA-large, and else 0.999.
        min_qe: The lowest quality estimate kept, from 0 to 100. By default quality is not estimated.
        qe_model: The model for --min-qe: a COMET model that needs no reference, such as CometKiwi.
        rules: The rules that reject pairs before any is embedded, with commas between; or none.
        pooling: How the encoder makes a sentence's vector, if its folder does not say.
        precision: The precision of the encoder and the QE model. auto is fp16 on a GPU, and fp32 on the CPU.
        shard_size: The pairs that a rank scores and stores at a time.
    """

def scratch(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    vocabulary: int = 4000,
    width: int = 128,
    layers: int = 3,
    heads: int = 4,
    positions: int = 2048,
    dropout: float = 0,
    seed: int = 1,
) -> Manifest:
    r"""Make a GPT-NeoX with random weights, and a tokenizer learnt from a corpus.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        vocabulary: The most tokens that the byte-level BPE tokenizer may have.
        width: The hidden size.
        layers: The number of Transformer blocks.
        heads: Attention heads in a block.
        positions: The context length, in tokens.
        dropout: The dropout rate in the model's config. rinna's is 0.1.
        seed: The random seed of the weights.
    """

def extend(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    model: StrPath,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    tokens: int = 8000,
    side: Literal['source', 'target', 'both'] | None = None,
    min_count: int = 5,
    sample: int = 200000,
) -> Manifest:
    r"""Add a corpus's commonest tokens to a model. Train the result before translating with it.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        model: The model to extend: its folder or hub name.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        tokens: The most tokens to add.
        side: The side of the corpus to learn them from. By default the one that takes more tokens.
        min_count: How often a token must occur in the sample to be added.
        sample: The most pairs to learn from, drawn from all over the corpus.
    """

def pack(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    tokenizer: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    length: int = 2048,
    start_token: bool = True,
    ending: str | None = None,
    seed: int = 1,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    layout: str | None = None,
    separator: str = '\n',
    template: str = '{source}{separator}{target}',
) -> Manifest:
    r"""Shuffle a corpus, lay its pairs out as text, and cut the tokens into rows.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        tokenizer: The model that will be trained on the rows: its folder or hub name.
        langs: The source and the target language, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        length: Tokens in a row.
        start_token: Open each row with the tokenizer's start token, if it has one.
        ending: The text after each pair, or each sentence that stands alone. By default the end token.
        seed: Decides the shuffle, and which pairs the mix layout reverses.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        layout: A direction such as en-ja or ja-en, or mix, or mono. By default the order of --langs.
        separator: The text between a sentence and its translation.
        template: How a pair is written, as in '<2{target_code}>{source}\n{target}'. Each side also has a _code, a _name and a _json field. Special tokens spelt here are those tokens.
    """

def pack_text(
    text: StrPath | Iterable[str] | Iterable[StrPath | Iterable[str]] | Mapping[str, Iterable[str]] | Sequence[StrPath],
    *,
    out: StrPath,
    tokenizer: StrPath,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
    redo: bool = False,
    length: int = 2048,
    start_token: bool = True,
    ending: str | None = None,
    seed: int = 1,
    held_out: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Mapping[str, Any]] | Sequence[str | Any] = ...,
) -> Manifest:
    r"""Pack monolingual text, to replay during pretraining or to measure forgetting on.

    Args:
        text: Files with one sentence or paragraph a line. No row holds text of two files.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        tokenizer: The model that will be trained on the rows: its folder or hub name.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: Their text encoding.
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        length: Tokens in a row.
        start_token: Open each row with the tokenizer's start token, if it has one.
        ending: The text after each pair, or each sentence that stands alone. By default the end token.
        seed: Decides the shuffle, and which pairs the mix layout reverses.
        held_out: Test sets whose sentences are left out, named as for `llmmt data exclude`.
    """

def plan(
    *,
    model: StrPath,
    reward: Any | str = 'comet',
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    reward_precision: Literal['auto', 'fp16', 'fp32'] = 'auto',
    fault_reward: float = 0.0,
    samples: int = 8,
    beta: float | None = None,
    method: Literal['pretrain', 'full', 'lora', 'qlora'] = 'pretrain',
    lora_rank: int = 16,
    lora_alpha: float = 32,
    lora_dropout: float = 0.05,
    lora_modules: str | Sequence[str] = ...,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    fp8: bool = False,
    micro_batch: int | None = None,
    recompute: int | None = None,
    offload: bool | None = None,
    compile: bool | None = None,
    deepspeed: str | None = None,
    stage: Literal['pretrain', 'sft'] | None = None,
    align: Literal['grpo', 'cpo', 'dpo'] | None = None,
    gpus: int = 1,
    memory: float | None = None,
    card: Literal['a6000', '4090', 'l40s', 'h100', 'a100', 'h200', '3090', 'l4', 'v100', 't4'] | None = None,
    batch_size: int | None = None,
    length: int | None = None,
    data: StrPath | None = None,
    tokens: float | None = None,
    measure: bool = False,
) -> Forecast:
    r"""Choose the micro-batch, recomputation and offloading, and estimate memory, disk and time.

    Args:
        model: The model's folder or hub name. Only its config.json is read.
        reward: comet, qe (which needs no reference), chrf, chrf++, bleu, or a Python function as FILE.py:FUNCTION. Mix them with weights, as in comet=0.7,chrf=0.3.
        comet_model: The model of the reward comet: its hub name or folder.
        qe_model: The model of the reward qe, which estimates quality from the source alone.
        reward_precision: The precision of those models. auto is fp16 on a GPU, and fp32 on the CPU.
        fault_reward: The reward of an empty, copied, looping or wrong-language output. Lower it for a reward that is often negative.
        samples: Translations to sample for each source: GRPO's group, or the candidates to rank.
        beta: For grpo the weight of the KL penalty, by default 0. For cpo and dpo the scale of the margin, by default 0.1.
        method: What is trained: every weight (pretrain, or full for fine-tuning), or an adapter.
        lora_rank: The adapter's rank.
        lora_alpha: The adapter is scaled by this over its rank.
        lora_dropout: Dropout on the adapter's input.
        lora_modules: The layers to adapt, with commas between: their names, all-linear or embeddings. By default query, key and value when fine-tuning with lora, and otherwise all-linear.
        precision: For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state and accumulated gradients are always fp32.
        fp8: Run the blocks' matrix products in FP8, on cards that have it.
        micro_batch: Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest.
        recompute: Activation checkpointing: how many whole blocks to compute twice, to save memory.
        offload: Keep the optimizer in host memory.
        compile: Compile the blocks. By default, on a GPU.
        deepspeed: ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file.
        stage: What is planned. By default sft, unless --method is pretrain.
        align: Plan `llmmt align` with this method instead. --method then stands for its --tune.
        gpus: How many cards.
        memory: Gigabytes on each card. With neither this nor --card, the devices at hand are used.
        card: The kind of card, for the time. By default the one nearest in memory.
        batch_size: Rows or pairs in one update. By default 256 rows, 64 pairs, or 32 sources to align.
        length: Tokens in a row or a pair. By default 2,048 a row, or 128 a pair.
        data: Packed rows, which give the length and the number of tokens.
        tokens: All the tokens to train on, as in 1.84e9, for the total time.
        measure: Try a few real updates on this machine's devices, with random weights and tokens.
    """

def pretrain(
    *,
    out: StrPath,
    model: StrPath,
    data: StrPath | Sequence[StrPath],
    overwrite: bool = False,
    redo: bool = False,
    method: Literal['lora', 'qlora', 'full'] = 'full',
    lora_rank: int = 16,
    lora_alpha: float = 32,
    lora_dropout: float = 0.05,
    lora_modules: str | Sequence[str] = ...,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    fp8: bool = False,
    micro_batch: int | None = None,
    recompute: int | None = None,
    offload: bool | None = None,
    compile: bool | None = None,
    deepspeed: str | None = None,
    batch_size: int = 256,
    epochs: float = 1,
    max_steps: int | None = None,
    learning_rate: float = 0.00015,
    schedule: Literal['cosine', 'inverse-sqrt', 'wsd'] = 'cosine',
    optimizer: Literal['adamw', 'muon'] = 'adamw',
    warmup: float = 0.01,
    weight_decay: float = 0.1,
    beta1: float = 0.9,
    beta2: float = 0.95,
    epsilon: float = 1e-08,
    clip: float = 1.0,
    dropout: float | None = None,
    seed: int = 1,
    eval_every: int | None = None,
    save_every: int | None = None,
    save_minutes: float | None = None,
    trackers: str | Sequence[Literal['wandb', 'mlflow']] = ...,
    replay_share: float = 0.05,
    snapshot_every: int | None = None,
    weights: Sequence[float] | None = None,
    dev: StrPath | None = None,
    replay: StrPath | None = None,
    mono_dev: StrPath | None = None,
) -> Manifest:
    r"""Continue a model's pretraining, with the next-token loss on every token.

    Args:
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        model: The model to continue from, or an adapter: its folder or hub name.
        data: One or more folders from `llmmt pack`.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        method: lora trains an adapter, qlora an adapter on 4-bit weights, and full every weight.
        lora_rank: The adapter's rank.
        lora_alpha: The adapter is scaled by this over its rank.
        lora_dropout: Dropout on the adapter's input.
        lora_modules: The layers to adapt, with commas between: their names, all-linear or embeddings. By default query, key and value when fine-tuning with lora, and otherwise all-linear.
        precision: For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state and accumulated gradients are always fp32.
        fp8: Run the blocks' matrix products in FP8, on cards that have it.
        micro_batch: Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest.
        recompute: Activation checkpointing: how many whole blocks to compute twice, to save memory.
        offload: Keep the optimizer in host memory.
        compile: Compile the blocks. By default, on a GPU.
        deepspeed: ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file.
        batch_size: Rows or pairs in one update, over all devices.
        epochs: Passes over the data.
        max_steps: Make exactly this many updates, whatever --epochs says.
        learning_rate: The peak learning rate.
        schedule: How the rate falls after the warm-up. wsd holds it, and lowers it in the last fifth.
        optimizer: muon takes the blocks' matrices, and leaves the rest to AdamW.
        warmup: Warm-up: a share of all updates if below 1, and otherwise their number.
        weight_decay: Applied to matrices, not to biases and norms.
        beta1: AdamW's first beta.
        beta2: AdamW's second beta.
        epsilon: AdamW's epsilon.
        clip: The largest gradient norm; 0 for no clipping.
        dropout: Replace every dropout rate in the model's config. The result keeps the new rate.
        seed: Decides the order of the data, dropout and any new weights.
        eval_every: Updates between dev evaluations. By default each epoch, or 20 times in a long run.
        save_every: Updates between checkpoints, besides those taken by time.
        save_minutes: Minutes between checkpoints. By default 30, or more if saving would take over 2% of the time.
        trackers: Also send the metrics to these, with commas between: wandb, mlflow. Each reads its own environment variables, such as WANDB_PROJECT.
        replay_share: The share of all rows that --replay takes.
        snapshot_every: Updates between loadable copies of the weights, kept in OUT/snapshots.
        weights: How many times an epoch goes through each folder of --data, as in 1 0.5.
        dev: Packed rows for the dev loss. By default a hundredth of the rows, up to 256, is held out.
        replay: Monolingual rows from `llmmt pack-text`, mixed in so that the model forgets less.
        mono_dev: Held-out monolingual rows, whose loss before and after shows what was forgotten.
    """

def sft(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    model: StrPath,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    chat_template: bool = True,
    system_prompt: str | None = None,
    method: Literal['lora', 'qlora', 'full'] = 'lora',
    lora_rank: int = 16,
    lora_alpha: float = 32,
    lora_dropout: float = 0.05,
    lora_modules: str | Sequence[str] = ...,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    fp8: bool = False,
    micro_batch: int | None = None,
    recompute: int | None = None,
    offload: bool | None = None,
    compile: bool | None = None,
    deepspeed: str | None = None,
    batch_size: int = 64,
    epochs: float = 5,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    schedule: Literal['cosine', 'inverse-sqrt', 'wsd'] = 'inverse-sqrt',
    optimizer: Literal['adamw', 'muon'] = 'adamw',
    warmup: float = 0.01,
    weight_decay: float = 0.1,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    clip: float = 1.0,
    dropout: float | None = None,
    seed: int = 1,
    eval_every: int | None = None,
    save_every: int | None = None,
    save_minutes: float | None = None,
    trackers: str | Sequence[Literal['wandb', 'mlflow']] = ...,
    prompts: Mapping[str, str] | Sequence[str] = ...,
    start_token: bool = True,
    max_length: int = 1024,
    overlap: Literal['remove', 'count'] = 'remove',
    dev_metrics: str | Sequence[Literal['comet', 'qe', 'bleu', 'chrf', 'chrf++', 'ter']] = ...,
    dev_sample: int = 200,
    directions: str | Sequence[str | Langs] = ...,
    dev: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
    also: Mapping[str, StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | StrPath] | Sequence[str] = ...,
    also_dev: Mapping[str, StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | StrPath] | Sequence[str] = ...,
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    select: Literal['loss', 'last'] | Literal['comet', 'qe', 'bleu', 'chrf', 'chrf++', 'ter'] = 'loss',
) -> Manifest:
    r"""Fine-tune a model to translate. The best update on the dev set is the result.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        model: The model to start from: its folder or hub name.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        chat_template: Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned keeps the format that it was trained in.
        system_prompt: A system message for a chat model. It may name the languages, as a prompt does.
        method: lora trains an adapter, qlora an adapter on 4-bit weights, and full every weight.
        lora_rank: The adapter's rank.
        lora_alpha: The adapter is scaled by this over its rank.
        lora_dropout: Dropout on the adapter's input.
        lora_modules: The layers to adapt, with commas between: their names, all-linear or embeddings. By default query, key and value when fine-tuning with lora, and otherwise all-linear.
        precision: For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state and accumulated gradients are always fp32.
        fp8: Run the blocks' matrix products in FP8, on cards that have it.
        micro_batch: Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest.
        recompute: Activation checkpointing: how many whole blocks to compute twice, to save memory.
        offload: Keep the optimizer in host memory.
        compile: Compile the blocks. By default, on a GPU.
        deepspeed: ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file.
        batch_size: Rows or pairs in one update, over all devices.
        epochs: Passes over the data.
        max_steps: Make exactly this many updates, whatever --epochs says.
        learning_rate: The peak learning rate. By default 2e-4 for an adapter, and 3e-5 for full.
        schedule: How the rate falls after the warm-up. wsd holds it, and lowers it in the last fifth.
        optimizer: muon takes the blocks' matrices, and leaves the rest to AdamW.
        warmup: Warm-up: a share of all updates if below 1, and otherwise their number.
        weight_decay: Applied to matrices, not to biases and norms.
        beta1: AdamW's first beta.
        beta2: AdamW's second beta.
        epsilon: AdamW's epsilon.
        clip: The largest gradient norm; 0 for no clipping.
        dropout: Replace every dropout rate in the model's config. The result keeps the new rate.
        seed: Decides the order of the data, dropout and any new weights.
        eval_every: Updates between dev evaluations. By default each epoch, or 20 times in a long run.
        save_every: Updates between checkpoints, besides those taken by time.
        save_minutes: Minutes between checkpoints. By default 30, or more if saving would take over 2% of the time.
        trackers: Also send the metrics to these, with commas between: wandb, mlflow. Each reads its own environment variables, such as WANDB_PROJECT.
        prompts: Prompts of your own, as in 'en-ja=English: {source}\nJapanese:'. A chat model gets the words as the user's turn.
        start_token: Open each prompt with the start token, if the tokenizer does. A chat template decides this itself.
        max_length: Examples of more tokens are left out, and counted.
        overlap: What to do with training pairs that share a side with the dev set.
        dev_metrics: Translate a dev sample at each evaluation, and log these metrics, as in bleu,chrf,comet.
        dev_sample: The dev pairs to translate in each direction.
        directions: The directions to learn from the corpus, as in en-ja. By default both.
        dev: A dev corpus, read as the main one is. By default a twentieth of the pairs, up to 1,000, is held out.
        also: More corpora, each for one direction, as in ja-en=FILE de-en=FILE.
        also_dev: More dev corpora, in the same form.
        comet_model: The COMET model for the dev sample.
        qe_model: The quality estimation model for the dev sample.
        select: Which evaluated update is the result: the last, or the best by the dev loss or a metric.
    """

def align(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    model: StrPath,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    reward: Any | str = 'comet',
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    reward_precision: Literal['auto', 'fp16', 'fp32'] = 'auto',
    fault_reward: float = 0.0,
    samples: int = 8,
    beta: float | None = None,
    chat_template: bool = True,
    system_prompt: str | None = None,
    method: Literal['grpo', 'cpo', 'dpo'] = 'grpo',
    lora_rank: int = 16,
    lora_alpha: float = 32,
    lora_dropout: float = 0,
    lora_modules: str | Sequence[str] = ...,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    fp8: bool = False,
    micro_batch: int | None = None,
    recompute: int | None = None,
    offload: bool | None = None,
    compile: bool | None = None,
    deepspeed: str | None = None,
    batch_size: int = 32,
    epochs: float = 1,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    schedule: Literal['cosine', 'inverse-sqrt', 'wsd'] = 'wsd',
    optimizer: Literal['adamw', 'muon'] = 'adamw',
    warmup: float = 0.03,
    weight_decay: float = 0,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-08,
    clip: float = 1.0,
    dropout: float | None = None,
    seed: int = 1,
    eval_every: int | None = None,
    save_every: int | None = None,
    save_minutes: float | None = None,
    trackers: str | Sequence[Literal['wandb', 'mlflow']] = ...,
    prompts: Mapping[str, str] | Sequence[str] = ...,
    start_token: bool = True,
    max_length: int = 1024,
    overlap: Literal['remove', 'count'] = 'remove',
    dev_metrics: str | Sequence[Literal['comet', 'qe', 'bleu', 'chrf', 'chrf++', 'ter']] = ...,
    dev_sample: int = 500,
    directions: str | Sequence[str | Langs] = ...,
    dev: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
    also: Mapping[str, StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | StrPath] | Sequence[str] = ...,
    also_dev: Mapping[str, StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | StrPath] | Sequence[str] = ...,
    tune: Literal['lora', 'qlora', 'full'] = 'lora',
    temperature: float = 1.0,
    sft_weight: float | None = None,
    rank_reference: bool = True,
    triples: str | Sequence[int | str] | None = None,
    select: Literal['reward', 'last'] | Literal['comet', 'qe', 'bleu', 'chrf', 'chrf++', 'ter'] = 'reward',
) -> Manifest:
    r"""Optimise a translator for a reward. The best model on the dev set is the result.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        model: The model to start from: its folder or hub name.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        reward: comet, qe (which needs no reference), chrf, chrf++, bleu, or a Python function as FILE.py:FUNCTION. Mix them with weights, as in comet=0.7,chrf=0.3.
        comet_model: The model of the reward comet: its hub name or folder.
        qe_model: The model of the reward qe, which estimates quality from the source alone.
        reward_precision: The precision of those models. auto is fp16 on a GPU, and fp32 on the CPU.
        fault_reward: The reward of an empty, copied, looping or wrong-language output. Lower it for a reward that is often negative.
        samples: Translations to sample for each source: GRPO's group, or the candidates to rank.
        beta: For grpo the weight of the KL penalty, by default 0. For cpo and dpo the scale of the margin, by default 0.1.
        chat_template: Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned keeps the format that it was trained in.
        system_prompt: A system message for a chat model. It may name the languages, as a prompt does.
        method: grpo samples from the model as it learns. cpo and dpo learn from triples: yours, or the best and the worst of the starting model's samples and the reference.
        lora_rank: The adapter's rank.
        lora_alpha: The adapter is scaled by this over its rank.
        lora_dropout: Dropout on the adapter's input.
        lora_modules: The layers to adapt, with commas between: their names, all-linear or embeddings. By default query, key and value when fine-tuning with lora, and otherwise all-linear.
        precision: For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state and accumulated gradients are always fp32.
        fp8: Run the blocks' matrix products in FP8, on cards that have it.
        micro_batch: Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest.
        recompute: Activation checkpointing: how many whole blocks to compute twice, to save memory.
        offload: Keep the optimizer in host memory.
        compile: Compile the blocks. By default, on a GPU.
        deepspeed: ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file.
        batch_size: Sources in one update, over all devices.
        epochs: Passes over the data.
        max_steps: Make exactly this many updates, whatever --epochs says.
        learning_rate: The peak learning rate. By default 1e-5 for an adapter, and 1e-6 for full.
        schedule: How the rate falls after the warm-up. wsd holds it, and lowers it in the last fifth.
        optimizer: muon takes the blocks' matrices, and leaves the rest to AdamW.
        warmup: Warm-up: a share of all updates if below 1, and otherwise their number.
        weight_decay: Applied to matrices, not to biases and norms.
        beta1: AdamW's first beta.
        beta2: AdamW's second beta.
        epsilon: AdamW's epsilon.
        clip: The largest gradient norm; 0 for no clipping.
        dropout: Train with dropout, at this rate. By default the model's own is switched off.
        seed: Decides the order of the data, dropout and any new weights.
        eval_every: Updates between dev evaluations. By default each epoch, or 20 times in a long run.
        save_every: Updates between checkpoints, besides those taken by time.
        save_minutes: Minutes between checkpoints. By default 30, or more if saving would take over 2% of the time.
        trackers: Also send the metrics to these, with commas between: wandb, mlflow. Each reads its own environment variables, such as WANDB_PROJECT.
        prompts: Prompts of your own, as in 'en-ja=English: {source}\nJapanese:'. A chat model gets the words as the user's turn.
        start_token: Open each prompt with the start token, if the tokenizer does. A chat template decides this itself.
        max_length: Examples of more tokens are left out, and counted.
        overlap: What to do with training pairs that share a side with the dev set.
        dev_metrics: Translate a dev sample at each evaluation, and log these metrics, as in bleu,chrf,comet.
        dev_sample: The dev pairs to translate in each direction.
        directions: The directions to learn from pairs, as in en-ja. By default those of the two that the model was fine-tuned for. Triples and source text teach only --langs.
        dev: A dev corpus, read as the main one is. By default a twentieth of the pairs, up to 1,000, is held out.
        also: More corpora, each for one direction, as in ja-en=FILE de-en=FILE.
        also_dev: More dev corpora, in the same form.
        tune: lora trains an adapter, qlora an adapter on 4-bit weights, and full every weight.
        temperature: The temperature of sampling.
        sft_weight: For cpo and dpo, the weight of the chosen translation's cross-entropy. By default 1 for cpo, and 0 for dpo.
        rank_reference: For cpo and dpo, rank the reference with the samples.
        triples: The columns or keys of the source, the chosen and the rejected translation, as in 1,2,3. Those named source, chosen and rejected are found without it.
        select: Which model is the result: the last, or the best on the dev sample by the reward or a metric. The starting model is a candidate.
    """

def translate(
    source: StrPath | None = None,
    *,
    model: StrPath,
    langs: str | Langs,
    out: StrPath | None = None,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    server: str | None = None,
    server_fields: Sequence[str] | Mapping[str, Any] = ...,
    chat_template: bool = True,
    system_prompt: str | None = None,
    prompt: str | None = None,
    line_break: Literal['cut', 'join'] | None = None,
    beam: int | None = None,
    length_penalty: float = 1.0,
    temperature: float | None = None,
    mbr: int = 0,
    utility: Literal['comet', 'chrf'] = 'comet',
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    rerank: int = 0,
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    epsilon: float | None = None,
    seed: int = 0,
    shots: int = 5,
    length_ratio: float = 2.5,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    batch_size: int | None = None,
    examples: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
    model_folder: StrPath | None = None,
    n_best: int | None = None,
) -> Manifest | Any:
    r"""Translate a file or standard input: one output line for each input line, in order.

    Args:
        source: The text to translate, one sentence a line. By default, standard input.
        model: A model, an adapter or a CTranslate2 export: its folder or hub name. With --server, the name that the server knows.
        langs: The source and the target language, as in en-ja.
        out: A file for the translations, which resumes if interrupted, and is compressed if it ends in .gz, .xz, .bz2 or .zst. By default, standard output.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The text encoding of a source that is not UTF-8. Translations are always UTF-8.
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        server: Translate through this OpenAI-compatible server, as in http://localhost:8000/v1. The model is then the name that the server knows. A key comes from LLMMT_API_KEYS, as URL=KEY.
        server_fields: Fields for every request, as in reasoning_effort=low. Values are JSON or plain text, and NAME=null leaves a field out.
        chat_template: Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned keeps the format that it was trained in.
        system_prompt: A system message for a chat model. It may name the languages, as a prompt does.
        prompt: The prompt's words, as in 'Translate into French: {source}'. {source_name}, {target_name}, {source_code} and {target_code} name the languages. By default a fine-tuned model's own.
        line_break: cut ends a translation at the model's first line break, and join puts a space there. By default cut, except for models that llmmt 0.1 fine-tuned.
        beam: The beam's width; 1 is greedy, which is the default for a language model.
        length_penalty: A finished beam scores its log-probability over its length to this power.
        temperature: Sample at this temperature. By default only --mbr and --rerank sample, at 1.
        mbr: Sample this many candidates, and keep the one that agrees best with the others.
        utility: How --mbr measures agreement.
        comet_model: The COMET model for --mbr.
        rerank: Keep the best of this many candidates by quality estimation: samples, or with --beam the best beams.
        qe_model: The COMET model that estimates quality without a reference.
        epsilon: Never sample a token less probable than this. By default 0.02 for --mbr and --rerank, and otherwise 0.
        seed: The seed of sampling.
        shots: How many pairs of --examples the model is shown.
        length_ratio: An output may be this many times as long as its source, and 32 tokens more.
        precision: auto is bf16 on a GPU that has it, unless that raises the model's loss on a short built-in text, and otherwise fp32.
        batch_size: The most rows decoded at once; by default it follows from the free memory. For a server, the most requests at once; by default 64.
        examples: A corpus whose first pairs are shown before each sentence, as a few-shot prompt.
        model_folder: With --server, the model's folder or hub name, so that it is prompted as it was trained. It needs no weights. By default the model's name, if that is a folder here.
        n_best: Write a JSON object for each line, with this many translations and their log-probabilities: the best beams, samples with --temperature, or the best by --mbr or --rerank.
    """

def synthesize(
    text: StrPath | Iterable[str] | Iterable[StrPath | Iterable[str]] | Mapping[str, Iterable[str]] | Sequence[StrPath],
    *,
    out: StrPath,
    model: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    server: str | None = None,
    server_fields: Sequence[str] | Mapping[str, Any] = ...,
    chat_template: bool = True,
    system_prompt: str | None = None,
    prompt: str | None = None,
    line_break: Literal['cut', 'join'] | None = None,
    beam: int | None = None,
    length_penalty: float = 1.0,
    temperature: float | None = None,
    mbr: int = 0,
    utility: Literal['comet', 'chrf'] = 'comet',
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    rerank: int = 0,
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    epsilon: float | None = None,
    seed: int = 0,
    shots: int = 5,
    length_ratio: float = 2.5,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    batch_size: int | None = None,
    examples: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
    model_folder: StrPath | None = None,
    n_best: int = 1,
    keep: str | Sequence[Literal['empty', 'copied', 'wrong_language', 'looping', 'cut_off', 'changed_numbers', 'lost_placeholders', 'extra_lines']] = ...,
    tag: str | None = None,
    back: bool = False,
    most_lines: int | None = None,
) -> Manifest:
    r"""Turn monolingual text into pairs, by forward translation or back-translation.

    Translations that fail the output checks are dropped and counted. A stopped job resumes.

    Args:
        text: Files of monolingual text, one sentence a line.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        model: A model, an adapter or a CTranslate2 export: its folder or hub name. With --server, the name that the server knows.
        langs: The source and the target language of the pairs to write, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of text that is not UTF-8. The pairs are always UTF-8.
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        server: Translate through this OpenAI-compatible server, as in http://localhost:8000/v1. The model is then the name that the server knows. A key comes from LLMMT_API_KEYS, as URL=KEY.
        server_fields: Fields for every request, as in reasoning_effort=low. Values are JSON or plain text, and NAME=null leaves a field out.
        chat_template: Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned keeps the format that it was trained in.
        system_prompt: A system message for a chat model. It may name the languages, as a prompt does.
        prompt: The prompt's words, as in 'Translate into French: {source}'. {source_name}, {target_name}, {source_code} and {target_code} name the languages. By default a fine-tuned model's own.
        line_break: cut ends a translation at the model's first line break, and join puts a space there. By default cut, except for models that llmmt 0.1 fine-tuned.
        beam: The beam's width; 1 is greedy, which is the default for a language model.
        length_penalty: A finished beam scores its log-probability over its length to this power.
        temperature: Sample at this temperature. By default only --mbr and --rerank sample, at 1.
        mbr: Sample this many candidates, and keep the one that agrees best with the others.
        utility: How --mbr measures agreement.
        comet_model: The COMET model for --mbr.
        rerank: Keep the best of this many candidates by quality estimation: samples, or with --beam the best beams.
        qe_model: The COMET model that estimates quality without a reference.
        epsilon: Never sample a token less probable than this. By default 0.02 for --mbr and --rerank, and otherwise 0.
        seed: The seed of sampling.
        shots: How many pairs of --examples the model is shown.
        length_ratio: An output may be this many times as long as its source, and 32 tokens more.
        precision: auto is bf16 on a GPU that has it, unless that raises the model's loss on a short built-in text, and otherwise fp32.
        batch_size: The most rows decoded at once; by default it follows from the free memory. For a server, the most requests at once; by default 64.
        examples: A corpus whose first pairs are shown before each sentence, as a few-shot prompt.
        model_folder: With --server, the model's folder or hub name, so that it is prompted as it was trained. It needs no weights. By default the model's name, if that is a folder here.
        n_best: Make up to this many different pairs of each line, from the best beams or from samples.
        keep: Keep the translations with these faults, as in changed_numbers,copied.
        tag: Open each back-translated source with this mark, as in '<BT>'.
        back: Back-translate: the text is the pairs' target, and the model writes their source. By default the text is the source, as in distillation.
        most_lines: Translate only this many lines, drawn at random from all the files.
    """

def score(
    hyp: StrPath | Iterable[str] | Iterable[StrPath | Iterable[str]] | Mapping[str, Iterable[str]] | Sequence[StrPath],
    *,
    langs: str | Langs,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    metrics: str | Sequence[Literal['comet', 'qe', 'bleu', 'chrf', 'chrf++', 'ter']] = ...,
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    comet_scorer: Literal['auto', 'llmmt', 'unbabel'] = 'auto',
    comet_precision: Literal['auto', 'fp16', 'fp32'] = 'auto',
    tokenizer: Literal['13a', 'intl', 'char', 'zh', 'ja-mecab', 'ko-mecab', 'none'] | None = None,
    test: Literal['bootstrap', 't-test', 'sacrebleu-bs'] = 'bootstrap',
    resamples: int = 1000,
    alpha: float = 0.05,
    seed: int = 12345,
    source: StrPath | Iterable[str] | StrPath | None = None,
    reference: StrPath | Iterable[str] | Iterable[StrPath | Iterable[str]] | Mapping[str, Iterable[str]] | Sequence[StrPath] = ...,
    test_set: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
    baseline: StrPath | Iterable[str] | StrPath | None = None,
) -> list[Score]:
    r"""Score translations with COMET, QE, BLEU, chrF or TER, and test them against a baseline.

    Args:
        hyp: A file of translations for each system, with one line for each line of the test set.
        langs: The source and the target language, as in en-ja.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The text encoding of the files that are not UTF-8.
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        metrics: Any of comet, qe, bleu, chrf, chrf++ and ter, with commas between. qe, quality estimation, needs no reference.
        comet_model: A COMET model: its hub name with any @REVISION, or the folder that holds its hparams.yaml.
        qe_model: The model of qe: a COMET model that needs no reference, such as CometKiwi.
        comet_scorer: What runs those two. auto is llmmt where it can, and otherwise unbabel-comet.
        comet_precision: The precision of their encoders. auto is fp16 on a GPU, and fp32 on the CPU.
        tokenizer: BLEU's tokenizer. By default the target language chooses it.
        test: The paired test. t-test is comet-compare's, and applies only to comet and qe.
        resamples: How many bootstrap resamples to draw.
        alpha: A p-value below this is significant.
        seed: The seed of the resampling.
        source: The sentences that were translated. comet and qe need them, as do some output checks.
        reference: The reference translations: one file, or one for each of several. Without any, the metric is qe.
        test_set: A corpus or a public set's name, in place of --source and the first --reference.
        baseline: The translations that every other system is tested against.
    """

def evaluate(
    *,
    suite: Mapping[str, Any] | StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Any,
    system: Mapping[str, Any] | Sequence[str],
    out: StrPath,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    server: str | None = None,
    server_fields: Sequence[str] | Mapping[str, Any] = ...,
    chat_template: bool = True,
    system_prompt: str | None = None,
    prompt: str | None = None,
    line_break: Literal['cut', 'join'] | None = None,
    beam: int | None = None,
    length_penalty: float = 1.0,
    temperature: float | None = None,
    mbr: int = 0,
    utility: Literal['comet', 'chrf'] = 'comet',
    comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    rerank: int = 0,
    qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
    epsilon: float | None = None,
    seed: int = 12345,
    shots: int = 5,
    length_ratio: float = 2.5,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    batch_size: int | None = None,
    metrics: str | Sequence[Literal['comet', 'qe', 'bleu', 'chrf', 'chrf++', 'ter']] = ...,
    comet_scorer: Literal['auto', 'llmmt', 'unbabel'] = 'auto',
    comet_precision: Literal['auto', 'fp16', 'fp32'] = 'auto',
    tokenizer: Literal['13a', 'intl', 'char', 'zh', 'ja-mecab', 'ko-mecab', 'none'] | None = None,
    test: Literal['bootstrap', 't-test', 'sacrebleu-bs'] = 'bootstrap',
    resamples: int = 10000,
    alpha: float = 0.05,
    mbr_seed: int = 0,
    mbr_comet_model: StrPath = 'Unbabel/wmt22-comet-da',
    langs: str | Sequence[str | Langs] = ...,
    source_only: bool = False,
    prompts: Mapping[str, str] | Sequence[str] = ...,
    system_prompts: Mapping[str, str] | Sequence[str] = ...,
    servers: Mapping[str, str] | Sequence[str] = ...,
    model_folders: Mapping[str, StrPath] | Sequence[str] = ...,
    baseline: str | None = None,
    curves: str | Mapping[str, Mapping[str, int]] = ...,
    manifests: StrPath | Sequence[StrPath] = ...,
    overwrite: bool = False,
    redo: bool = False,
) -> PrintableEvaluation:
    r"""Compare systems on a suite of test sets, and write the report.

    Args:
        suite: A shipped suite such as paper, a public set's name, or a YAML file of test sets. With --langs also one test set: a file of pairs, or a source file and one or more references.
        system: NAME=PATH, for a model, a folder of SET.en-ja.txt files, or one file. NAME:en-ja=PATH serves one direction, and NAME@1, NAME@2 are runs with different seeds.
        out: The folder for the report, and for translations and scores, which later jobs reuse.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        server: Translate through this OpenAI-compatible server, as in http://localhost:8000/v1. The model is then the name that the server knows. A key comes from LLMMT_API_KEYS, as URL=KEY.
        server_fields: Fields for every request, as in reasoning_effort=low. Values are JSON or plain text, and NAME=null leaves a field out.
        chat_template: Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned keeps the format that it was trained in.
        system_prompt: A system message for a chat model. It may name the languages, as a prompt does.
        prompt: The prompt's words, as in 'Translate into French: {source}'. {source_name}, {target_name}, {source_code} and {target_code} name the languages. By default a fine-tuned model's own.
        line_break: cut ends a translation at the model's first line break, and join puts a space there. By default cut, except for models that llmmt 0.1 fine-tuned.
        beam: The beam's width; 1 is greedy, which is the default for a language model.
        length_penalty: A finished beam scores its log-probability over its length to this power.
        temperature: Sample at this temperature. By default only --mbr and --rerank sample, at 1.
        mbr: Sample this many candidates, and keep the one that agrees best with the others.
        utility: How --mbr measures agreement.
        comet_model: A COMET model: its hub name with any @REVISION, or the folder that holds its hparams.yaml.
        rerank: Keep the best of this many candidates by quality estimation: samples, or with --beam the best beams.
        qe_model: The model of qe: a COMET model that needs no reference, such as CometKiwi.
        epsilon: Never sample a token less probable than this. By default 0.02 for --mbr and --rerank, and otherwise 0.
        seed: The seed of the resampling.
        shots: How many pairs of --examples the model is shown.
        length_ratio: An output may be this many times as long as its source, and 32 tokens more.
        precision: auto is bf16 on a GPU that has it, unless that raises the model's loss on a short built-in text, and otherwise fp32.
        batch_size: The most rows decoded at once; by default it follows from the free memory. For a server, the most requests at once; by default 64.
        metrics: Any of comet, qe, bleu, chrf, chrf++ and ter, with commas between. qe, quality estimation, needs no reference.
        comet_scorer: What runs those two. auto is llmmt where it can, and otherwise unbabel-comet.
        comet_precision: The precision of their encoders. auto is fp16 on a GPU, and fp32 on the CPU.
        tokenizer: BLEU's tokenizer. By default the target language chooses it.
        test: The paired test. t-test is comet-compare's, and applies only to comet and qe.
        resamples: How many bootstrap resamples to draw. Holm's correction needs 20 or more for each test.
        alpha: A p-value below this is significant.
        mbr_seed: The seed of sampling, for --mbr, --rerank and --temperature.
        mbr_comet_model: The COMET model for --mbr.
        langs: The languages of that test set, as in en-ja. For a suite, the only directions to use.
        source_only: That test set is one file of source sentences, with no references. The metric is qe.
        prompts: A prompt for one system, as in 'base=Into French: {source}'. --prompt is for all.
        system_prompts: A system prompt for one chat model, as NAME=TEXT. --system-prompt is for all.
        servers: A server for one system, as NAME=URL. --server is for all.
        model_folders: A served system's folder or hub name, as NAME=PATH, to prompt it as it was trained.
        baseline: The system that every other is tested against.
        curves: Systems to plot against their pretraining tokens, each as CURVE:SYSTEM=TOKENS.
        manifests: Outputs of filter, data exclude and training, or their manifests, to show in the report.
        overwrite: Allow replacing files that this command did not write, or that were edited since.
        redo: Translate and score again what is up to date, as after a change to the code.
    """

def nmt_vocabulary(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    vocabulary_size: int = 8000,
) -> Manifest:
    r"""Learn one SentencePiece BPE for both languages of a corpus, and count its tokens.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        vocabulary_size: The most tokens, with 256 bytes and 4 special tokens among them.
    """

def nmt_pretrain(
    *,
    out: StrPath,
    overwrite: bool = False,
    redo: bool = False,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    fp8: bool = False,
    micro_batch: int | None = None,
    recompute: int | None = None,
    offload: bool | None = None,
    compile: bool | None = None,
    deepspeed: str | None = None,
    batch_size: int | None = None,
    epochs: float | None = None,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    schedule: Literal['cosine', 'inverse-sqrt', 'wsd'] = 'inverse-sqrt',
    optimizer: Literal['adamw', 'muon'] = 'adamw',
    warmup: float | None = None,
    weight_decay: float = 0,
    beta1: float = 0.9,
    beta2: float = 0.98,
    epsilon: float = 1e-08,
    clip: float = 1.0,
    dropout: float | None = None,
    seed: int = 1,
    eval_every: int | None = None,
    save_every: int | None = None,
    save_minutes: float | None = None,
    trackers: str | Sequence[Literal['wandb', 'mlflow']] = ...,
    size: Literal['tiny', 'base', 'big'] | None = None,
    width: int | None = None,
    feed_forward: int | None = None,
    heads: int | None = None,
    encoder_layers: int | None = None,
    decoder_layers: int | None = None,
    vocabulary_size: int = 8000,
    max_length: int = 256,
    label_smoothing: float = 0.1,
    batch_tokens: int | None = None,
    data: Literal['random', 'unigram', 'zipf', 'source', 'target', 'both'] = 'zipf',
    objective: Literal['ae', 'mass'] = 'ae',
    tokens: int = 100000000,
    row_length: int = 128,
    zipf_exponent: float = 1,
    mask_share: float = 0.5,
    vocabulary: StrPath | None = None,
    source_text: StrPath | None = None,
    target_text: StrPath | None = None,
    encoding: str = 'utf-8',
) -> Manifest:
    r"""Pretrain a Transformer, for `llmmt nmt train --pretrained`.

    Args:
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        precision: For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state and accumulated gradients are always fp32.
        fp8: Run the blocks' matrix products in FP8, on cards that have it.
        micro_batch: Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest.
        recompute: Activation checkpointing: how many whole blocks to compute twice, to save memory.
        offload: Keep the optimizer in host memory.
        compile: Compile the blocks. By default, on a GPU.
        deepspeed: ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file.
        batch_size: Pairs or rows in one update, instead of --batch-tokens.
        epochs: The most passes over the data.
        max_steps: The most updates, whatever --epochs says. With neither, 100000.
        learning_rate: The peak learning rate. Default: 5e-4; 5e-5 in and after MASS, and in fine-tuning; 2e-3 if tiny.
        schedule: How the rate falls after the warm-up. wsd holds it, and lowers it in the last fifth.
        optimizer: muon takes the blocks' matrices, and leaves the rest to AdamW.
        warmup: A share of all updates if below 1, or else their number. Default: 4000 (400 if tiny, 100 in fine-tuning), but at most a tenth of the updates.
        weight_decay: Applied to matrices, not to biases and norms.
        beta1: AdamW's first beta.
        beta2: AdamW's second beta.
        epsilon: AdamW's epsilon.
        clip: The largest gradient norm; 0 for no clipping.
        dropout: Default: 0.1 in pretraining or if tiny, a fine-tuned model's own, and otherwise 0.3.
        seed: Decides the order of the data, dropout and any new weights.
        eval_every: Updates between dev evaluations. By default an epoch, but from 20 to 2000 updates.
        save_every: Updates between checkpoints, besides those taken by time.
        save_minutes: Minutes between checkpoints. By default 30, or more if saving would take over 2% of the time.
        trackers: Also send the metrics to these, with commas between: wandb, mlflow. Each reads its own environment variables, such as WANDB_PROJECT.
        size: The model's size: by default that of a pretrained model, or else base.
        width: Replaces the size's hidden width.
        feed_forward: Replaces the size's feed-forward width.
        heads: Replaces the size's number of attention heads.
        encoder_layers: Replaces the size's number of encoder blocks.
        decoder_layers: Replaces the size's number of decoder blocks.
        vocabulary_size: How many tokens, when no --vocabulary is given.
        max_length: Sentences of more tokens are left out, and counted.
        label_smoothing: The share of the probability that training spreads over all tokens. Dev loss has none.
        batch_tokens: Tokens in one update, on average and over all devices. Default: 32768; 2048 if tiny or fine-tuning.
        data: How ids are drawn: evenly, as often as in the vocabulary's corpus, or by Zipf's law. Or real text, in one language or half in each.
        objective: Write the whole row again (auto-encoding), or a span that is hidden from the encoder.
        tokens: The size of the data, which training goes through as often as it needs.
        row_length: The ids in an artificial row.
        zipf_exponent: The k-th id is drawn in proportion to 1 / k to this power.
        mask_share: How much of a row MASS hides.
        vocabulary: A folder from `llmmt nmt vocabulary`. Only unigram needs one: random and zipf take just its size, and real text can learn its own.
        source_text: Text in the source language, one sentence a line.
        target_text: Text in the target language, one sentence a line.
        encoding: The text encoding of both.
    """

def nmt_train(
    corpus: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath],
    *,
    out: StrPath,
    langs: str | Langs,
    overwrite: bool = False,
    redo: bool = False,
    columns: str | Sequence[int | str] | None = None,
    encoding: str = 'utf-8',
    delimiter: str | None = None,
    quotes: Literal['csv', 'text'] | None = None,
    sheet: str | None = None,
    precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
    fp8: bool = False,
    micro_batch: int | None = None,
    recompute: int | None = None,
    offload: bool | None = None,
    compile: bool | None = None,
    deepspeed: str | None = None,
    batch_size: int | None = None,
    epochs: float | None = None,
    max_steps: int | None = None,
    learning_rate: float | None = None,
    schedule: Literal['cosine', 'inverse-sqrt', 'wsd'] = 'inverse-sqrt',
    optimizer: Literal['adamw', 'muon'] = 'adamw',
    warmup: float | None = None,
    weight_decay: float = 0,
    beta1: float = 0.9,
    beta2: float = 0.98,
    epsilon: float = 1e-08,
    clip: float = 1.0,
    dropout: float | None = None,
    seed: int = 1,
    eval_every: int | None = None,
    save_every: int | None = None,
    save_minutes: float | None = None,
    trackers: str | Sequence[Literal['wandb', 'mlflow']] = ...,
    size: Literal['tiny', 'base', 'big'] | None = None,
    width: int | None = None,
    feed_forward: int | None = None,
    heads: int | None = None,
    encoder_layers: int | None = None,
    decoder_layers: int | None = None,
    vocabulary_size: int = 8000,
    max_length: int = 256,
    label_smoothing: float = 0.1,
    batch_tokens: int | None = None,
    model: StrPath | None = None,
    transfer: str | Sequence[Literal['embeddings', 'encoder', 'cross-attention', 'decoder']] = ...,
    freeze: str | Sequence[Literal['embeddings', 'encoder', 'cross-attention', 'decoder']] = ...,
    patience: int = 10,
    average: int = 1,
    dev: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
    vocabulary: StrPath | None = None,
    pretrained: StrPath | None = None,
) -> Manifest:
    r"""Train a Transformer to translate in one direction. The best on the dev set is the result.

    Args:
        corpus: One file with both sides, two aligned files with the source first, a public set's name, or hf:NAME:CONFIG:SPLIT.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The source and the target language, as in en-ja.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
        encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
        delimiter: What separates a table's cells, if the file leaves that in doubt.
        quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
        sheet: The sheet of a workbook, if several could be meant.
        precision: For computing and for the saved weights. auto is bf16 on a GPU that has it, unless that raises this model's loss on a few examples, and otherwise fp32. Master weights, optimizer state and accumulated gradients are always fp32.
        fp8: Run the blocks' matrix products in FP8, on cards that have it.
        micro_batch: Rows or pairs in one forward pass on one device. Gradient accumulation makes up the rest.
        recompute: Activation checkpointing: how many whole blocks to compute twice, to save memory.
        offload: Keep the optimizer in host memory.
        compile: Compile the blocks. By default, on a GPU.
        deepspeed: ZeRO settings: zero2 (the default under a launcher), zero2-offload, zero3 or a JSON file.
        batch_size: Pairs or rows in one update, instead of --batch-tokens.
        epochs: The most passes over the data.
        max_steps: The most updates, whatever --epochs says. With neither, 100000.
        learning_rate: The peak learning rate. Default: 5e-4; 5e-5 in and after MASS, and in fine-tuning; 2e-3 if tiny.
        schedule: How the rate falls after the warm-up. wsd holds it, and lowers it in the last fifth.
        optimizer: muon takes the blocks' matrices, and leaves the rest to AdamW.
        warmup: A share of all updates if below 1, or else their number. Default: 4000 (400 if tiny, 100 in fine-tuning), but at most a tenth of the updates.
        weight_decay: Applied to matrices, not to biases and norms.
        beta1: AdamW's first beta.
        beta2: AdamW's second beta.
        epsilon: AdamW's epsilon.
        clip: The largest gradient norm; 0 for no clipping.
        dropout: Default: 0.1 in pretraining or if tiny, a fine-tuned model's own, and otherwise 0.3.
        seed: Decides the order of the data, dropout and any new weights.
        eval_every: Updates between dev evaluations. By default an epoch, but from 20 to 2000 updates.
        save_every: Updates between checkpoints, besides those taken by time.
        save_minutes: Minutes between checkpoints. By default 30, or more if saving would take over 2% of the time.
        trackers: Also send the metrics to these, with commas between: wandb, mlflow. Each reads its own environment variables, such as WANDB_PROJECT.
        size: The model's size: by default that of a pretrained model, or else base.
        width: Replaces the size's hidden width.
        feed_forward: Replaces the size's feed-forward width.
        heads: Replaces the size's number of attention heads.
        encoder_layers: Replaces the size's number of encoder blocks.
        decoder_layers: Replaces the size's number of decoder blocks.
        vocabulary_size: How many tokens, when no --vocabulary is given.
        max_length: Sentences of more tokens are left out, and counted.
        label_smoothing: The share of the probability that training spreads over all tokens. Dev loss has none.
        batch_tokens: Tokens in one update, on average and over all devices. Default: 32768; 2048 if tiny or fine-tuning.
        model: A trained encoder-decoder to fine-tune, such as OPUS-MT's. It keeps its size and tokens.
        transfer: The components to take from --pretrained, or none. The others start fresh.
        freeze: The components that training leaves as they are.
        patience: Stop after this many dev evaluations with no lower loss.
        average: The result is the mean of this many of the best evaluated models.
        dev: The dev corpus, read as the main one is. By default a twentieth of the pairs, up to 1000, is held out.
        vocabulary: A folder from `llmmt nmt vocabulary`. By default one is learnt from the training pairs.
        pretrained: A folder from `llmmt nmt pretrain`.
    """

def nmt_import(
    checkpoint: StrPath,
    *,
    out: StrPath,
    langs: str | Langs,
    pieces: Sequence[StrPath],
    overwrite: bool = False,
    redo: bool = False,
    dictionaries: Sequence[StrPath] | None = None,
) -> Manifest:
    r"""Convert a fairseq Transformer, for `llmmt translate` and for transformers.

    Args:
        checkpoint: The fairseq checkpoint, such as big.pretrain.pt.
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        langs: The direction that it translates, as in en-ja.
        pieces: The SentencePiece models of the source and of the target.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        dictionaries: The source's and the target's. By default dict.LANG.txt beside the checkpoint.
    """

def export(
    *,
    out: StrPath,
    model: StrPath,
    overwrite: bool = False,
    redo: bool = False,
    format: Literal['hf', 'ctranslate2'] = 'hf',
    weights: Literal['fp32', 'bf16', 'fp16', 'int8'] = 'fp32',
) -> Manifest:
    r"""Write a model, with any adapter merged in, as a Hugging Face or a CTranslate2 folder.

    Args:
        out: Where the result goes. A file is compressed if its name ends in .gz, .xz, .bz2 or .zst.
        model: A model or an adapter: its folder or hub name.
        overwrite: Allow replacing a trained model, unfinished work, or an edited or foreign file.
        redo: Make the output again even if it is up to date, as after a change to the code.
        format: hf is a Hugging Face folder, for transformers and vLLM.
        weights: How weights are stored. Only fp32 rounds nothing; int8 is CTranslate2's fast way on a CPU.
    """

class Translator(_Translator):
    def __init__(
        self,
        model: StrPath,
        langs: str | Langs,
        *,
        columns: str | Sequence[int | str] | None = None,
        encoding: str = 'utf-8',
        delimiter: str | None = None,
        quotes: Literal['csv', 'text'] | None = None,
        sheet: str | None = None,
        server: str | None = None,
        server_fields: Sequence[str] | Mapping[str, Any] = ...,
        chat_template: bool = True,
        system_prompt: str | None = None,
        prompt: str | None = None,
        line_break: Literal['cut', 'join'] | None = None,
        beam: int | None = None,
        length_penalty: float = 1.0,
        temperature: float | None = None,
        mbr: int = 0,
        utility: Literal['comet', 'chrf'] = 'comet',
        comet_model: StrPath = 'Unbabel/wmt22-comet-da',
        rerank: int = 0,
        qe_model: StrPath = 'Unbabel/wmt22-cometkiwi-da',
        epsilon: float | None = None,
        seed: int = 0,
        shots: int = 5,
        length_ratio: float = 2.5,
        precision: Literal['auto', 'bf16', 'fp32'] = 'auto',
        batch_size: int | None = None,
        examples: StrPath | Sequence[StrPath] | Iterable[Sequence[str]] | Iterable[Mapping[str, Any]] | Dataset | Sequence[StrPath] | None = None,
        model_folder: StrPath | None = None,
    ) -> None:
        r"""Args:
            model: A model, an adapter or a CTranslate2 export: its folder or hub name. With --server, the name that the server knows.
            langs: The source and the target language, as in en-ja.
            columns: The source's and the target's column or key: numbers from 1, titles or dotted paths, as in 2,3 or src,refs.A.
            encoding: The encoding of the files that are not UTF-8, such as utf-16 or cp932 (Shift_JIS).
            delimiter: What separates a table's cells, if the file leaves that in doubt.
            quotes: Whether a table's quotation marks are CSV's or part of the text, if that is in doubt.
            sheet: The sheet of a workbook, if several could be meant.
            server: Translate through this OpenAI-compatible server, as in http://localhost:8000/v1. The model is then the name that the server knows. A key comes from LLMMT_API_KEYS, as URL=KEY.
            server_fields: Fields for every request, as in reasoning_effort=low. Values are JSON or plain text, and NAME=null leaves a field out.
            chat_template: Put prompts in the model's chat template, if it has one. A model that llmmt has fine-tuned keeps the format that it was trained in.
            system_prompt: A system message for a chat model. It may name the languages, as a prompt does.
            prompt: The prompt's words, as in 'Translate into French: {source}'. {source_name}, {target_name}, {source_code} and {target_code} name the languages. By default a fine-tuned model's own.
            line_break: cut ends a translation at the model's first line break, and join puts a space there. By default cut, except for models that llmmt 0.1 fine-tuned.
            beam: The beam's width; 1 is greedy, which is the default for a language model.
            length_penalty: A finished beam scores its log-probability over its length to this power.
            temperature: Sample at this temperature. By default only --mbr and --rerank sample, at 1.
            mbr: Sample this many candidates, and keep the one that agrees best with the others.
            utility: How --mbr measures agreement.
            comet_model: The COMET model for --mbr.
            rerank: Keep the best of this many candidates by quality estimation: samples, or with --beam the best beams.
            qe_model: The COMET model that estimates quality without a reference.
            epsilon: Never sample a token less probable than this. By default 0.02 for --mbr and --rerank, and otherwise 0.
            seed: The seed of sampling.
            shots: How many pairs of --examples the model is shown.
            length_ratio: An output may be this many times as long as its source, and 32 tokens more.
            precision: auto is bf16 on a GPU that has it, unless that raises the model's loss on a short built-in text, and otherwise fp32.
            batch_size: The most rows decoded at once; by default it follows from the free memory. For a server, the most requests at once; by default 64.
            examples: A corpus whose first pairs are shown before each sentence, as a few-shot prompt.
            model_folder: With --server, the model's folder or hub name, so that it is prompted as it was trained. It needs no weights. By default the model's name, if that is a folder here.
        """
