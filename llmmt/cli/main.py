"""`llmmt COMMAND`. Only the chosen command's stage is imported."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pkgutil import resolve_name
from typing import NamedTuple

from llmmt.runtime.errors import LlmmtError


class Command(NamedTuple):
    stage: str
    summary: str
    render: str | None = "builtins:str"
    """What turns the stage's result into text. None: the stage writes its own standard output."""


COMMANDS = {
    "run": Command("llmmt:run", "run a recipe's stages and compare its systems"),
    "init": Command("llmmt:init", "write a starter recipe for your corpus and model"),
    "data cat": Command("llmmt.stages.data.cat:cat", "print a corpus as source, tab, target", None),
    "data list": Command(
        "llmmt.stages.data.sets:list_sets",
        "list the public data sets",
        "llmmt.stages.data.sets:set_table",
    ),
    "data fetch": Command(
        "llmmt.stages.data.sets:fetch",
        "download public data sets",
        "llmmt.stages.data.sets:set_table",
    ),
    "data gather": Command("llmmt:gather", "join and sample corpora into one file"),
    "data exclude": Command("llmmt:exclude", "remove the pairs that overlap held-out sets"),
    "data side": Command("llmmt:side", "write one side of a corpus as monolingual text"),
    "filter": Command("llmmt:filter", "keep the pairs whose sides are alike in meaning"),
    "scratch": Command("llmmt:scratch", "make a small untrained model for a corpus"),
    "pack": Command("llmmt:pack", "turn pairs into rows of tokens for pretraining"),
    "pack-text": Command("llmmt:pack_text", "turn monolingual text into rows, for replay"),
    "plan": Command("llmmt:plan", "see whether a training job fits, and how long it takes"),
    "pretrain": Command("llmmt:pretrain", "continue a model's pretraining on packed rows"),
    "sft": Command("llmmt:sft", "fine-tune a model to translate"),
    "translate": Command("llmmt:translate", "translate a file or standard input, by line", None),
    "score": Command(
        "llmmt:score",
        "score translations, and test them against a baseline",
        "llmmt.report.scores:score_table",
    ),
    "evaluate": Command("llmmt:evaluate", "compare systems on a suite, and write the report"),
    "nmt vocabulary": Command("llmmt:nmt_vocabulary", "learn a Transformer's joint vocabulary"),
    "nmt pretrain": Command(
        "llmmt:nmt_pretrain", "pretrain a Transformer on real or artificial rows"
    ),
    "nmt train": Command("llmmt:nmt_train", "train a Transformer to translate"),
    "nmt import": Command("llmmt:nmt_import", "convert a fairseq checkpoint, such as JParaCrawl's"),
    "export": Command("llmmt:export", "write a merged Hugging Face or CTranslate2 model"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    words = [word for word in words if not word.startswith("--local_rank=")]  # deepspeed --module
    for name in COMMANDS:
        if words[: len(name.split())] == name.split():
            return run_command(name, words[len(name.split()) :])
    if words == ["--version"]:
        from importlib.metadata import version

        return print(f"llmmt {version('llmmt')}")
    listing = "\n".join(f"  {name:<16}{command.summary}" for name, command in COMMANDS.items())
    usage = (
        "usage: llmmt COMMAND [options]\n\n"
        "Turn an open LLM into a translator, and show whether it got better.\n\n"
        f"{listing}\n\n`llmmt COMMAND --help` lists a command's options."
    )
    if not words or words[-1] in ("-h", "--help"):
        return print(usage)
    print(f"{usage}\n\nllmmt: error: {' '.join(words[:2])!r} is not a command", file=sys.stderr)
    sys.exit(2)


def run_command(name: str, words: Sequence[str]) -> None:
    """Run one command and print its result. The scripts in launch/ start here too."""
    from pydantic_core import to_json

    from llmmt.cli.options import add_options
    from llmmt.runtime.ranks import Ranks

    command = COMMANDS[name]
    stage = resolve_name(command.stage)
    parser = argparse.ArgumentParser(f"llmmt {name}", description=stage.__doc__, allow_abbrev=False)
    add_options(parser, stage.job_type)
    if command.render:
        parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # added by the deepspeed launcher
    fields = vars(parser.parse_intermixed_args(words))
    as_json = fields.pop("json", False)
    del fields["local_rank"]
    try:
        # Libraries, DeepSpeed above all, log to standard output.
        with redirect_stdout(sys.stderr if command.render else sys.stdout):
            result = stage(**fields)
        if command.render and Ranks.from_environment().is_main:
            render = resolve_name(command.render)
            print(to_json(result, indent=2).decode() if as_json else render(result))
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (LlmmtError, OSError) as error:
        sys.exit(f"llmmt {name}: error: {error}")
    except KeyboardInterrupt:
        print(f"\nllmmt {name}: interrupted. Run the same command to go on.", file=sys.stderr)
        sys.exit(130)
