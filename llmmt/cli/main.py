"""`llmmt COMMAND`. Only the chosen command's stage is imported."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from io import TextIOWrapper
from pkgutil import resolve_name
from typing import cast

from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.restart import allow_restarts
from llmmt.runtime.version import VERSION
from llmmt.stages.table import COMMANDS


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        allow_restarts()
        cast(TextIOWrapper, sys.stdout).reconfigure(errors="replace")  # an ASCII locale has no ±
    words = list(sys.argv[1:] if arguments is None else arguments)
    words = [word for word in words if not word.startswith("--local_rank=")]  # deepspeed --module
    for name in COMMANDS:
        if words[: len(name.split())] == name.split():
            return run_command(name, words[len(name.split()) :])
    if words == ["--version"]:
        return print(f"llmmt {VERSION}")
    listing = "\n".join(f"  {name:<16}{command.summary}" for name, command in COMMANDS.items())
    overview = (
        "usage: llmmt COMMAND [options]\n\n"
        "Turn an open LLM into a translator, and show whether it got better.\n\n"
        f"{listing}\n\n`llmmt COMMAND --help` lists a command's options."
    )
    if not words or words[-1] in ("-h", "--help"):
        return print(overview)
    print(f"{overview}\n\nllmmt: error: {' '.join(words[:2])!r} is not a command", file=sys.stderr)
    sys.exit(2)


def run_command(name: str, words: Sequence[str]) -> None:
    """Run one command and print its result. The scripts in launch/ start here too."""
    from pydantic_core import to_json

    from llmmt.cli.options import add_options, usage
    from llmmt.runtime.disk import reporting_full_disk
    from llmmt.runtime.ranks import Ranks

    command = COMMANDS[name]
    stage = command.load()
    parser = argparse.ArgumentParser(
        f"llmmt {name}", usage(name, stage.job_type), stage.run.__doc__, allow_abbrev=False
    )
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
        with reporting_full_disk():
            if command.render and Ranks.from_environment().is_main:
                render = resolve_name(command.render)
                print(to_json(result, indent=2).decode() if as_json else render(result))
            sys.stdout.flush()
        if status := getattr(result, "exit_status", 0):  # `doctor` reports its faults, then fails
            sys.exit(status)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (LlmmtError, OSError) as error:
        sys.exit(f"llmmt {name}: error: {error}")
    except KeyboardInterrupt:
        print(f"\nllmmt {name}: interrupted. Run the same command to go on.", file=sys.stderr)
        sys.exit(130)
