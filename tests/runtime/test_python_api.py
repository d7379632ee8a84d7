import inspect
import json
import pydoc
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import TypeAdapter

import llmmt
from llmmt.cli.stubs import STUB, stub
from llmmt.stages.table import STAGES
from tests.helpers import ROOT


def test_the_type_stub_is_current():
    assert STUB.read_text(encoding="utf-8") == stub(), "run `make stubs`"


@pytest.mark.parametrize("name", STAGES)
def test_help_shows_and_explains_every_keyword(name):
    function = getattr(llmmt, name)
    shown = pydoc.render_doc(function, renderer=pydoc.plaintext)
    assert set(inspect.signature(function).parameters) == set(function.job_type.model_fields)
    for field in function.job_type.model_fields:
        assert re.search(rf"\n +{field}: \S", shown)


def test_a_type_checker_accepts_the_manuals_calls_and_catches_mistakes(tmp_path):
    manual = (ROOT / "docs/python.md").read_text()
    (tmp_path / "right.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.S)))
    (tmp_path / "wrong.py").write_text(
        "import llmmt\n"
        "llmmt.pretrain(model='m', data='rows', out='o', lerning_rate=1e-4)\n"
        "llmmt.sft('a.tsv', langs='en-ja', model='m', out='o', method='ful')\n"
        "llmmt.Translator('m', langs='en-ja', beem=4)\n"
        "llmmt.pack('a.tsv', langs='en-ja', tokenizer='m', out='o').reslts\n"
    )
    files = [tmp_path / "right.py", tmp_path / "wrong.py"]
    found = subprocess.run(
        [sys.executable, "-m", "mypy", *files], cwd=ROOT, capture_output=True, text=True
    ).stdout
    assert re.findall(r"(\w+)\.py:(\d+): error", found) == [("wrong", n) for n in "2345"], found
    assert 'did you mean "learning_rate"' in found


def test_the_stage_in_the_architecture_page_works_from_all_three_interfaces(corpus_file, tmp_path):
    """One new file and one line in the table, both as the page gives them."""
    page = (ROOT / "docs/architecture.md").read_text()
    source, line, *_ = re.findall(r"```\w*\n(.*?)```", page, re.S)
    for folder in ("llmmt", "configs", "eval"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "llmmt/stages/data/shorten.py").write_text(source)
    table = tmp_path / "llmmt/stages/table.py"
    table.write_text(table.read_text().replace("_TABLE = (\n", f"_TABLE = (\n{line}"))
    shutil.copy(corpus_file, tmp_path / "pairs.tsv")
    recipe = {"langs": "en-ja", "model": "any", "tests": {"toy": "pairs.tsv"}, "filter": None}
    recipe |= {"data": {"train": "pairs.tsv", "sft": "kept"}, "systems": {"short": None}}
    recipe["prepare"] = {"shorten": {"most_characters": 30}}
    (tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    program = (
        "import llmmt; from llmmt.cli.main import main; from pathlib import Path\n"
        "from llmmt.recipe.graph import build_graph; from llmmt.recipe.reading import read_recipe\n"
        "main('data shorten pairs.tsv --langs en-ja --most-characters 30 --out a.tsv'.split())\n"
        "llmmt.shorten('pairs.tsv', langs='en-ja', most_characters=30, out='b.tsv')\n"
        "first, then, *_ = build_graph(read_recipe('recipe.yaml'), Path(), Path(), False).steps\n"
        "first.stage.run(first.job)\n"
        "assert then.job.corpus == [first.out]\n"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    lines = corpus_file.read_text().splitlines()
    short = [line for line in lines if max(map(len, line.split("\t"))) <= 30]
    assert 0 < len(short) < len(lines)
    for name in ("a.tsv", "b.tsv", "data/train.shorten.tsv"):
        assert (tmp_path / name).read_text().splitlines() == short


def test_every_setting_that_names_a_model_takes_a_path():
    jobs = [entry.load().job_type for entry in STAGES.values()]
    fields = [x for job in jobs for key, x in job.model_fields.items() if key.endswith("_model")]
    settings = [TypeAdapter(Annotated[field.annotation, field]) for field in fields]
    assert {setting.validate_python(Path("models/mine")) for setting in settings} == {"models/mine"}
