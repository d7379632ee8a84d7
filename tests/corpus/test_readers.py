import csv
import gzip
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.sax.saxutils import escape

import openpyxl
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from llmmt.corpus import lines
from llmmt.runtime.compression import OPENERS
from llmmt.runtime.errors import LlmmtError
from tests.corpus.reading import corpus, read
from tests.helpers import DATA, needs_data

PAIRS = [
    ("Hello, world; again.", "こんにちは、世界。"),
    ('He said "no" to me.', "彼は「いや」と言った。"),
    ("NA", "null"),
    ("007", "1.50"),
    ("Tom & <Jerry>", "トムとジェリー"),
]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_tmx(pairs):
    units = "".join(
        f'<tu><tuv xml:lang="ja-JP"><seg>{escape(target)}</seg></tuv>'
        f'<tuv xml:lang="EN"><seg><ph>&lt;br&gt;</ph><hi>{escape(source)}</hi></seg></tuv></tu>'
        for source, target in pairs
    )
    return f"<tmx><body>{units}</body></tmx>"


def as_jsonl(pairs):
    return "".join(json.dumps({"translation": {"ja": t, "en": s}}) + "\n" for s, t in pairs)


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


FORMS = {
    "plain.tsv": TSV,
    "windows.txt": "\ufeff" + TSV.replace("\n", "\r\n").rstrip(),
    "gaps.tsv": "\n" + TSV.replace("\n", "\n\t\n\n"),
    "titled.tsv": "My corpus\n\nENGLISH\tJapanese\n" + TSV,
    "joined.tsv": "en\tja\n" + TSV.replace("NA\t", "\ufeffen\tja\nNA\t"),
    "excel.txt": as_csv(PAIRS, delimiter="\t"),
    "all-quoted.tsv": as_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "v2.txt": "".join(f"a.example\t0.7\t{s}\t{t}\n" for s, t in PAIRS),
    "v3.txt": "".join(f"a.example\tb.example\t0.7\t{s}\t{t}\n" for s, t in PAIRS),
    "bare.csv": as_csv(PAIRS),
    "semicolons.csv": as_csv([("Title",), (), ("Source", "Target"), *PAIRS], delimiter=";"),
    "hinted.csv": "sep=;\n" + as_csv(PAIRS, delimiter=";"),
    "reordered.csv": as_csv([("", "日本語", "Text (en-US)"), *((1, t, s) for s, t in PAIRS)]),
    "alma.json": as_jsonl(PAIRS),
    "numbers.jsonl": as_jsonl(PAIRS).replace('"1.50"', "1.50"),
    "nested.json": json.dumps({"data": [{"eng": s, "jpn": t} for s, t in PAIRS]}, indent=1),
    "memory.tmx": as_tmx(PAIRS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_saved_form_gives_the_same_pairs(save, name):
    assert read(save(name, FORMS[name])) == PAIRS


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".bz2", ".zst"])
@pytest.mark.parametrize("name", ["plain.tsv", "bare.csv", "alma.json", "memory.tmx"])
def test_compressed_files_are_read_whole_or_refused(tmp_path, name, suffix):
    path = tmp_path / (name + suffix)
    with OPENERS[suffix](path, "wb") as file:
        file.write(FORMS[name].encode())
    assert read(path) == PAIRS
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(LlmmtError, match="cannot be read"):
        read(path)


@pytest.mark.parametrize("encoding", ["utf-16", "cp932"])
@pytest.mark.parametrize("name", ["plain.tsv", "bare.csv"])
def test_other_encodings_need_the_option(save, name, encoding):
    path = save(name, FORMS[name], encoding)
    with pytest.raises(LlmmtError, match=f"line 1: .*--encoding {encoding}"):
        read(path)
    assert read(path, encoding=encoding) == PAIRS


@pytest.mark.parametrize(
    ("name", "text", "message", "option", "pairs"),
    [
        ("a.tsv", '"Yes, sir."\tは\n', "--quotes", {"quotes": "csv"}, [("Yes, sir.", "は")]),
        ("a.tsv", '"a\tあ\nb"\tい\n', "--quotes", {"quotes": "text"}, [('"a', "あ"), ('b"', "い")]),
        ("a.csv", '"Hi" he said,や\n', "--quotes", {"quotes": "text"}, [('"Hi" he said', "や")]),
        ("a.csv", "a, b;あ\n", "--delimiter", {"delimiter": ";"}, [("a, b", "あ")]),
        ("a.tsv", "7\ta\tあ\n", "--columns 2,3", {"columns": "2,3"}, [("a", "あ")]),
        ("a.csv", "in,ja\na,あ\n", "only one language", {"columns": "in,ja"}, [("a", "あ")]),
        ("a.csv", "en,en,ja\nx,a,あ\n", "could each be", {"columns": "2,3"}, [("a", "あ")]),
        ("a.jsonl", '{"q": "a", "r": "あ"}', "--columns", {"columns": "q,r"}, [("a", "あ")]),
    ],
)
def test_doubt_names_the_option_that_settles_it(save, name, text, message, option, pairs):
    path = save(name, text)
    with pytest.raises(LlmmtError, match=message):
        read(path)
    assert read(path, **option) == pairs


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", TSV * 2000 + "d\na\tb\tc\n", "line 10001: 1 columns"),
        ("a.tsv", TSV * 2000 + "a\0\tb\n", "line 10001: .*NUL"),
        ("a.tsv", TSV.replace("\n", "\r"), "CR alone"),
        ("a.tsv", "a\tあ\nen\tja\n", "could be a pair or a title"),
        ("a.txt", "One, two.\nThree, four.\n", "only one column"),
        ("a.jsonl", '{"en": "a", "ja": "あ"}\n{"en": "b"}\n', "line 2: .*not both there"),
        ("a.jsonl", '{"en": "\\ud800", "ja": "あ"}\n', "not valid text"),
        ("a.jsonl", '{"en": ["a"], "ja": "あ"}\n', "not valid text"),
    ],
    ids=range(8),
)
def test_faults_are_named(save, name, text, message):
    with pytest.raises(LlmmtError, match=message):
        read(save(name, text))


def test_aligned_files(save):
    english, japanese = save("a.en", "a\n\nc\n"), save("a.ja", "あ\nい\nう\n\n")
    assert read(japanese, english) == [("a", "あ"), ("c", "う")]
    assert corpus(english, japanese).check() == (2, 1)
    with pytest.raises(LlmmtError, match=r"a\.en has 3 lines but .* has 5"):
        read(english, save("b.ja", "あ\nい\nう\n\nお\n"))


@pytest.mark.parametrize(
    ("langs", "text"),
    [("ja-en", TSV), ("en-de", "Wir sind heute nicht zu Hause.\tWe are not at home today.\n" * 5)],
)
def test_swapped_columns_are_noticed(save, langs, text):
    path = save("a.tsv", text)
    with pytest.raises(LlmmtError, match="looks like"):
        corpus(path, langs=langs).check()
    assert corpus(path, langs=langs, columns="2,1").check().pairs == 5


def test_workbooks(tmp_path):
    path = tmp_path / "a.xlsx"
    rows = [("Title",), (), ("English", "Japanese"), *PAIRS, (12, "十二", "a note")]
    assert read(save_workbook(path, notes=[("Read me",)], text=rows)) == [*PAIRS, ("12", "十二")]
    with pytest.raises(LlmmtError, match="--sheet"):
        read(save_workbook(path, one=rows, two=PAIRS))
    assert read(path, sheet="two") == PAIRS
    for value, message in [(True, "cell A1"), ("#N/A", "cell A1"), ("=B1", "no stored result")]:
        with pytest.raises(LlmmtError, match=message):
            read(save_workbook(path, one=[(value, "あ")]))


BREAKS = "\t\n\r\x85\u2028\u2029"
SENTENCES = st.text("ab語 ,;\"'\\<&=0" + BREAKS, max_size=8).map(lambda text: f"x{text}x")
CORPORA = st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=12)


def words(pairs):
    return [(source.split(), target.split()) for source, target in pairs]


@given(CORPORA, st.sampled_from([1, 30, 1000]))
def test_no_character_shifts_the_alignment(pairs, block_chars):
    def without(text, chars):
        return text.translate(dict.fromkeys(map(ord, chars), " "))

    pairs = [*pairs, ("No side", "is constant")]
    texts = {
        "a.tsv": "".join("\t".join(without(x, "\t\n") for x in pair) + "\n" for pair in pairs),
        "a.csv": as_csv([("en", "ja"), *pairs]),
        "a.jsonl": as_jsonl(pairs),
        "a.tmx": as_tmx(pairs),
        "a.en": "".join(without(source, "\n") + "\r\n" for source, _ in pairs),
        "a.ja": "\n".join(without(target, "\n") for _, target in pairs) + "\n",
    }
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_BLOCK_CHARS", block_chars)
        folder = Path(name)
        for file, text in texts.items():
            (folder / file).write_bytes(text.encode())
        table = pyarrow.Table.from_pylist([{"en": s, "ja": t} for s, t in pairs])
        parquet.write_table(table, folder / "a.parquet")
        save_workbook(folder / "a.xlsx", one=pairs)
        for files in ["a.tsv", "a.csv", "a.jsonl", "a.tmx", "a.parquet", "a.xlsx", "a.en a.ja"]:
            found = read(*(folder / file for file in files.split()))
            assert words(found) == words(pairs), files
            assert not set(BREAKS) & set("".join(map("".join, found))), files


def test_cat_imports_nothing_heavy(save):
    script = "import sys; from llmmt.cli.main import main; main(); print(*sys.modules)"
    arguments = [
        sys.executable,
        "-c",
        script,
        "data",
        "cat",
        save("a.tsv", TSV),
        "--langs",
        "en-ja",
    ]
    output = subprocess.run(arguments, capture_output=True, encoding="utf-8").stdout
    assert output.startswith(TSV)
    assert not {"torch", "numpy", "pyarrow", "openpyxl", "datasets"} & set(output.split())


@needs_data
def test_official_markup_equals_the_plain_text():
    source = DATA / "wmt22/txt/sources/generaltest2022.ja-en.src.ja"
    reference = DATA / "wmt22/txt/references/generaltest2022.ja-en.ref.A.en"
    from_xml = read(DATA / "wmt22/xml/wmttest2022.ja-en.all.xml.xz", langs="ja-en")
    assert from_xml == read(source, reference, langs="ja-en")
    from_sgml = read(*(DATA / "wmt-ende/test-full").glob("*.sgm"), langs="en-de")
    assert words(from_sgml) == words(read(*DATA.glob("wmt-ende/newstest2014.*"), langs="en-de"))


@needs_data
def test_ted_xml_and_dialogues(tmp_path):
    for langs in ("en-ja", "ja-en"):
        with tarfile.open(DATA / f"iwslt17-ted-test/{langs}.tgz") as tar:
            member = next(x for x in tar if x.name.endswith(f"tst2017.{langs}.{langs[:2]}.xml"))
            (tmp_path / f"ted.{langs[:2]}.xml").write_bytes(tar.extractfile(member).read())
    assert corpus(*tmp_path.iterdir()).check().pairs == 1452
    dialogues = json.loads(gzip.decompress((DATA / "ami/dev.json.gz").read_bytes()))
    turns = [(t["en_sentence"], t["ja_sentence"]) for x in dialogues for t in x["conversation"]]
    assert words(corpus(DATA / "ami/dev.json.gz").rows()) == words(turns)


def test_two_tables_do_not_pass_for_two_sides(save):
    with pytest.raises(LlmmtError, match="not one sentence a line"):
        read(save("part-1.tsv", TSV), save("part-2.tsv", TSV))


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_columnar_files_give_their_text_and_nothing_else(tmp_path, name):
    def saved(table):
        if name == "a.parquet":
            parquet.write_table(table, tmp_path / name)
        else:
            options = pyarrow.ipc.IpcWriteOptions(compression="lz4")
            with pyarrow.ipc.new_stream(tmp_path / name, table.schema, options=options) as stream:
                stream.write_table(table)
        return tmp_path / name

    records = [{"id": [1], "translation": {"n": 1, "ja": t, "en": s}} for s, t in PAIRS * 60]
    assert read(saved(pyarrow.Table.from_pylist([*records, {"id": [2]}]))) == PAIRS * 60
    english, japanese = map(pyarrow.array, zip(*PAIRS, strict=True))
    assert read(saved(pyarrow.table({"ja": japanese.dictionary_encode(), "en": english}))) == PAIRS
    with pytest.raises(LlmmtError, match="is not text"):
        read(saved(pyarrow.table({"en": [7], "ja": ["あ"]})))
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-30])
    with pytest.raises(LlmmtError, match="cannot be read"):
        read(tmp_path / name)


def test_wmt_xml_gives_the_chosen_reference_and_no_test_suites(save):
    def text(tag, attributes, sentence):
        return f'<{tag} {attributes}><p><seg id="1">{sentence}</seg></p></{tag}>'

    source = text("src", 'lang="en"', "Hi.")
    references = [text("ref", f'lang="ja" translator="{x}"', f"やあ{x}") for x in "AB"]
    documents = f'<doc testsuite="x">{source}</doc><doc id="d">{source}{"".join(references)}</doc>'
    path = save("a.xml", f"<dataset>{documents}</dataset>")
    assert read(path) == [("Hi.", "やあA")]
    assert read(path, columns="B,src", langs="ja-en") == [("やあB", "Hi.")]
    with pytest.raises(LlmmtError, match="document d has no C, only src, A, B"):
        read(path, columns="src,C")
