"""What the tests of the readers share."""

import json

from llmmt.corpus.spec import CorpusInput

SENTENCES = [
    ("The river is wide.", "川は広い。"),
    ("I lost my key.", "鍵をなくした。"),
    ("She plays the flute.", "彼女はフルートを吹く。"),
    ("It may snow tonight.", "今夜は雪かもしれない。"),
]


def corpus(*files, langs="en-ja", **options):
    return CorpusInput.parse({"corpus": list(files), "langs": langs, **options}).open_corpus()


def read(*files, **options):
    return list(corpus(*files, **options).pairs())


def as_table(rows, delimiter="\t"):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def as_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)
