"""Runs model cards' code samples, in any environment: `python run_cards.py JOBS.json`."""

import functools
import json
import os
import re
import sys
from pathlib import Path


def run_card(folder, library, requests):
    """The translations of `requests`, each a source and a limit, by the sample for `library`."""
    folder = Path(folder)
    os.chdir(folder.parent)
    card = (folder / "README.md").read_text(encoding="utf-8")
    sample = re.findall(r"```python\n(.*?)```", card, re.DOTALL)[library == "vllm"]
    if library == "vllm":
        import vllm

        vllm.LLM = functools.partial(vllm.LLM, enforce_eager=True)  # starts sooner
    names = {"__name__": "__main__"}
    exec(sample.replace("max_new_tokens=256", "max_new_tokens=4"), names)
    engine = [names["llm"]] if library == "vllm" else []
    return [names["translate"](*engine, text, max_new_tokens=limit) for text, limit in requests]


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(json.dumps([run_card(*job) for job in json.loads(file.read_text())]))
