import json
import subprocess
import sys

import pytest

from llmmt.cli.main import COMMANDS, main
from tests.helpers import command


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_setting(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*name.split(), "--help"])
    shown = capsys.readouterr().out.lower()
    for field in COMMANDS[name].load().job_type.model_fields:
        assert field.replace("_", "-") in shown


def test_commands_that_need_no_model_never_import_torch(corpus_file, rinna_tokenizer, tmp_path):
    corpus, text = [str(corpus_file), "--langs", "en-ja"], str(tmp_path / "text")
    same = ["--source", text, "--reference", text, "--metrics", "bleu,chrf"]
    lines = [
        ["data", "list"],
        ["data", "side", *corpus, "--side", "source", "--out", text],
        ["filter", *corpus, "--encoder", "none", "--out", str(tmp_path / "kept.tsv")],
        ["pack", *corpus, "--tokenizer", str(rinna_tokenizer), "--out", str(tmp_path / "rows")],
        ["score", text, "--langs", "de-en", *same],
        ["status", str(tmp_path / "rows")],
    ]
    program = (
        "import sys; from llmmt.cli.main import COMMANDS, main\n"
        "for command in COMMANDS.values(): command.load()\n"
        f"for words in {lines!r}: main(words)\n"
        "assert not {'torch', 'transformers'} & sys.modules.keys()"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_json_output_is_only_json_whatever_libraries_log(tiny_neox, corpus_file, tmp_path):
    options = ["--langs", "en-ja", "--model", tiny_neox, "--max-steps", 1, "--out", tmp_path / "m"]
    assert json.loads(command("sft", corpus_file, *options, "--json").stdout)["results"]["updates"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pack absent.tsv --tokenizer TOKENIZER", "absent.tsv: no such file"),
        ("pack empty.tsv --tokenizer TOKENIZER", "no line has text on both sides"),
        ("pack two.en one.ja --tokenizer TOKENIZER", "one.ja has 1 lines but two.en has 2"),
        ("pack CORPUS --tokenizer ./no/such/model", "no such folder"),
        ("pack CORPUS --tokenizer TOKENIZER --length many", "length: Input should be a valid int"),
        ("sft CORPUS --model TOKENIZER", "is not a model"),
        ("sft two.en one.ja --model MODEL", "one.ja has 1 lines"),
        ("sft CORPUS --model MODEL --max-length 5", "No en-ja example is left"),
        ("sft CORPUS --model MODEL --lora-modules query_key", "Did you mean 'query_key_value'"),
        ("sft CORPUS --model MODEL --prompts en-ja=Translate", "must hold {source}"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(
    words, message, corpus_file, rinna_tokenizer, tiny_neox, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    files = {"empty.tsv": "", "two.en": "One.\nTwo.\n", "one.ja": "一。\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    names = {"CORPUS": corpus_file, "TOKENIZER": rinna_tokenizer, "MODEL": tiny_neox}
    with pytest.raises(SystemExit) as stopped:
        main([*(str(names.get(w, w)) for w in words.split()), "--langs", "en-ja", "--out", "out"])
    assert message in stopped.value.code
    assert {path.name for path in tmp_path.iterdir()} == set(files)
