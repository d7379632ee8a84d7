"""Every download here is from a loopback server that holds generated text in official layouts."""

import hashlib
import io
import json
import socket
import tarfile
import threading
import zipfile
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from llmmt.cli.main import main
from llmmt.corpus.languages import Langs
from llmmt.corpus.sets.catalogue import Download, SetUnavailable, catalogue
from llmmt.corpus.spec import CorpusSpec
from llmmt.runtime.files import cache_folder
from llmmt.stages.data.gather import gather
from llmmt.stages.data.sets import fetch
from tests.helpers import DATA, needs_data

EN_JA = Langs("en", "ja")
WORDS = {"en": '"The sentence', "ja": "これは文です", "de": "Das ist der Satz"}
WORDS |= dict.fromkeys(["cs", "es", "he", "hi", "is", "ru", "uk"], "№") | {"zh": "这是句子"}
SMALL = {"jparacrawl": 50, "kftt-train": 10_500}


def text(code, count, label):
    return [f"{WORDS[code]} {label} {number}" for number in range(count)]


def official_files(name, langs, count):
    """A set's files as its makers describe them, written without a look at the catalogue."""
    s, t = langs
    sides = {code: text(code, count, name) for code in langs}
    rows = list(zip(sides[s], sides[t], strict=True))

    def plain(pattern, **names):
        return {pattern.format(names.get(x, x)): "\n".join(sides[x]) + "\n" for x in langs}

    def segs(code):
        return "".join(f'<seg id="{n}"> {x} </seg>\n' for n, x in enumerate(sides[code], 1))

    def sgml(stem, target="ref"):
        kinds = {s: "src", t: target}
        return {f"{stem}-{kinds[x]}.{x}.sgm": f"<doc a=R&D>\n{segs(x)}</doc>\n" for x in langs}

    def table(path, row):
        return {path: "".join(row.format(*pair) + "\n" for pair in rows)}

    wmt_xml = (
        f'<dataset><doc id="d"><src lang="{s}"><p>{segs(s)}</p></src><hyp lang="{t}">'
        f'<p>{segs(s)}</p></hyp><ref lang="{t}"><p>{segs(t)}</p></ref></doc></dataset>'
    )
    chosen, other = ("refB", "refA") if "he" in langs else ("refA", "refB")
    wmt23_xml = (
        f'<dataset><doc id="d"><src lang="{s}"><p>{segs(s)}</p></src>'
        f'<ref lang="{t}" translator="{other}"><p>{segs(s)}</p></ref>'
        f'<ref lang="{t}" translator="{chosen}"><p>{segs(t)}</p></ref></doc>'
        f'<doc id="t" testsuite="x"><src lang="{s}"><p>{segs(s)}</p></src></doc></dataset>'
    )
    turns = [{"en_speaker": "A", "en_sentence": en, "ja_sentence": ja} for en, ja in rows]
    dialogues = json.dumps([{"id": "1", "conversation": turns}], indent=1)
    split = name.partition("-")[2] or "test"
    flores = f"./flores200_dataset/{split}/{{}}.{split}"
    ted = "en-ja/IWSLT17.TED.tst2015.en-ja"
    decoys = {f"kftt-data-1.0/data/tok/kyoto-{split}.{x}": "tokenised\n" for x in langs}
    layouts = {
        "jparacrawl": table("en-ja/en-ja.bicleaner05.txt", "a.example\tb.example\t0.7\t{}\t{}"),
        "aspec": table("ASPEC/ASPEC-JE/test/test.txt", "A-1 ||| 0 ||| {1} ||| {0}"),
        "jesc": table("split/test", "{}\t{}"),
        "kftt": decoys | plain(f"kftt-data-1.0/data/orig/kyoto-{split}.{{}}"),
        "ted2015": {f"{ted}.{x}.xml": f"<mteval><doc>{segs(x)}</doc></mteval>" for x in langs},
        "bsd": {f"{split}.json": dialogues},
        "wmt19": table(f"MTNT2019/{langs}.final.tsv", "1\t2\t{}\t{}"),
        "iwslt21": plain("mine.{}"),
        "wmt24": {f"xml/wmttest2024.{langs}.all.xml": wmt23_xml},
        "wmt23": {f"wmt23-news-systems-v.0.1/xml/wmttest2023.{langs}.all.xml": wmt23_xml},
        "wmt22": {f"wmt22-news-systems-1.1/xml/wmttest2022.{langs}.all.xml": wmt_xml},
        "wmt21": {f"test/newstest2021.{langs}.xml": wmt_xml},
        "wmt20": sgml(f"sgm/newstest2020-{s}{t}"),
        "wmt20-dev": sgml(f"dev/newsdev2020-{s}{t}"),
        "wmt20-robust1": plain(f"robustness20-3-sets/robustness20-set1-{s}{t}.{{}}"),
        "wmt20-robust2": plain(f"robustness20-3-sets/robustness20-set2-{s}{t}.{{}}"),
        "flores": plain(flores, en="eng_Latn", ja="jpn_Jpan"),
        "newstest2013": sgml("test/newstest2013", target="src"),
        "newstest2014": sgml("test-full/newstest2014-deen"),
        "wmt14": plain("training/europarl-v7.de-en.{}")
        | plain("commoncrawl.de-en.{}")
        | plain("training/news-commentary-v9.de-en.{}"),
    }
    return layouts.get(name) or layouts[name.partition("-")[0]]


def packed(files, suffix=".tgz"):
    if suffix == ".json":
        return "".join(files.values()).encode()
    archive = io.BytesIO()
    if suffix == ".zip":
        with zipfile.ZipFile(archive, "w") as file:
            for name, content in files.items():
                file.writestr(name, content)
    else:
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as file:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content.encode())
                file.addfile(entry, io.BytesIO(content.encode()))
    return archive.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if (body := self.server.files.get(self.path)) is None:
            self.send_error(404)
            return
        # Each fault is an HTTP status, or the number of bytes after which the connection drops.
        fault = self.server.faults.pop(0) if self.server.faults else None
        if isinstance(fault, HTTPStatus):
            self.send_error(fault)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * self.server.serves_ranges
        self.send_response(206 if start else 200)
        self.send_header("ETag", md5(body))
        self.send_header("Content-Length", str(len(body) - start))
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
        self.end_headers()
        self.server.sent += len(part := body[start:][:fault])
        self.wfile.write(part)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.faults, server.sent = {}, [], [], 0
        server.serves_ranges = True
        monkeypatch.setattr("llmmt.corpus.sets.download._RETRY_WAITS", (0, 0))
        monkeypatch.setenv("LLMMT_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    catalogue.cache_clear()


def publish(server, *names):
    """Serve sets that share their downloads, with the checksums and the largest sizes adjusted."""
    files = {}
    for name in names:
        entry = catalogue()[name]
        texts = [x.model_copy(update={"lines": SMALL.get(name, x.lines)}) for x in entry.texts]
        catalogue()[name] = entry.model_copy(update={"texts": texts})
        for each in texts:
            files |= official_files(name, each.langs, each.lines or 20)
    downloads = []
    for number, download in enumerate(entry.downloads):
        share = list(files.items())[2 * number :][:2] if len(entry.downloads) > 1 else files
        body = packed(dict(share), Path(download.url).suffix)
        server.files["/" + download.url.partition("://")[2]] = body
        downloads.append(Download(url=download.url, md5=download.md5 and md5(body)))
    for name in names:
        catalogue()[name] = catalogue()[name].model_copy(update={"downloads": tuple(downloads)})
    return files


def md5(body):
    return hashlib.md5(body).hexdigest()


def spec(value):
    return CorpusSpec.model_validate(value)


@pytest.mark.parametrize("name", list(catalogue()))
def test_from_download_to_pairs(server, tmp_path, name, capsys):
    files, entry = publish(server, name), catalogue()[name]
    first = entry.directions[0]
    assert spec(name).availability(first).state == ("apply" if entry.apply_at else "download")
    assert not server.asked
    if entry.apply_at:
        with pytest.raises(SetUnavailable, match=entry.apply_at):
            spec(name).open(first)
        copies = {"copy.tgz": packed(files)}
        if name == "iwslt21-dev":
            copies = {file: content.encode() for file, content in files.items()}
        for file, content in copies.items():
            (tmp_path / file).write_bytes(content)
        fetch(name, copy=[tmp_path / file for file in copies])
    for langs in entry.directions:
        sides = (text(code, entry.text(langs).lines or 20, name) for code in langs)
        expected = list(zip(*sides, strict=True)) * (3 if name == "wmt14-train" else 1)
        assert list(spec(name).open(langs).pairs()) == expected
        assert spec(name).availability(langs).state == "at hand"
    assert len(server.asked) == len(entry.downloads)
    assert entry.licence in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("jesc", lambda body: None, "404"),
        ("jesc", lambda body: body[:-4], "cannot be read"),
        ("jesc", lambda body: b"<html>Moved</html>", "cannot be read"),
        ("bsd", lambda body: b"<html>Moved</html>", "not available"),
        ("wmt21", lambda body: body + b"\0", "checksum"),
    ],
)
def test_a_broken_download_leaves_nothing_behind(server, name, damage, message):
    publish(server, name)
    whole = server.files
    server.files = {path: damage(body) for path, body in whole.items()}
    with pytest.raises(SetUnavailable, match=message):
        fetch(name)
    server.files = whole
    assert fetch(name)[0].state == "at hand"


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_download_is_retried_and_resumed(server, serves_ranges):
    publish(server, "wmt21")
    (body,) = server.files.values()
    server.serves_ranges = serves_ranges
    server.faults = [HTTPStatus.SERVICE_UNAVAILABLE, 100, HTTPStatus.TOO_MANY_REQUESTS, 200, 300]
    assert fetch("wmt21")[0].state == "at hand"
    assert server.sent == len(body) + (0 if serves_ranges else 600)
    assert not list(cache_folder("downloads").rglob("*.tgz*[!k]"))


@pytest.mark.parametrize("changes", [False, True])
def test_the_next_job_resumes_unless_the_file_has_changed(server, changes):
    files = publish(server, "jesc")
    (path,) = server.files
    server.faults = [500, 0, 0]
    with pytest.raises(SetUnavailable, match=r"broke off.*500 bytes so far are kept"):
        fetch("jesc")
    if changes:
        server.files[path] = packed({"split/test": files["split/test"].replace("The", "One")})
    first = spec("jesc").open(EN_JA).sample()[0]
    assert ("One" in first.source) == changes
    assert (server.sent == len(server.files[path])) != changes


def test_no_retry_where_it_cannot_help(server, monkeypatch, capsys):
    with pytest.raises(SetUnavailable, match="404"):
        fetch("jesc")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("LLMMT_DATA_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SetUnavailable, match="refused"):
            fetch("jesc")
    assert "trying again" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"split/test": "a\tあ\n" * 1999 + "no tab\n"}, "line 2000"),
        ({"split/test": "a\tあ\n"}, "has 1 lines, but .* has 2,000"),
        ({"split/dev": "a\tあ\n"}, "no split/test"),
    ],
)
def test_a_whole_archive_survives_what_is_wrong_inside(server, files, message):
    publish(server, "jesc")
    server.files = dict.fromkeys(server.files, packed(files))
    for _ in range(2):
        with pytest.raises(SetUnavailable, match=rf"{message}.*split\.tar\.gz is kept"):
            fetch("jesc")
    assert len(server.asked) == 1


def test_a_copy_is_read_with_the_reading_options(tmp_path):
    (tmp_path / "copy.csv").write_text("あ;1;a\n" * 2000, encoding="cp932")
    fetch("jesc", copy=tmp_path / "copy.csv", columns="3,1", encoding="cp932", delimiter=";")
    assert spec("jesc").open(EN_JA).sample()[0] == ("a", "あ")


def test_an_archive_writes_nowhere_that_it_names(tmp_path):
    files = {str(tmp_path / "escaped/split/test"): "a\tあ\n" * 2000, str(tmp_path / "other"): "a"}
    (tmp_path / "copy.tgz").write_bytes(packed(files))
    assert fetch("jesc", copy=tmp_path / "copy.tgz")[0].state == "at hand"
    assert [file.name for file in tmp_path.iterdir()] == ["copy.tgz"]


def test_names_on_the_command_line(server, capsys, tmp_path, monkeypatch):
    publish(server, "wmt22")
    monkeypatch.chdir(tmp_path)
    Path("wmt22").mkdir()  # a folder of results must not hide the set
    main(["data", "cat", "wmt22", "--langs", "ja-en"])
    assert len(capsys.readouterr().out.splitlines()) == 2008
    main(["data", "list"])
    assert capsys.readouterr().out.count("at hand") == 1
    with pytest.raises(SystemExit, match="Did you mean 'kftt'"):
        main(["data", "cat", "kfft", "--langs", "ja-en"])
    with pytest.raises(SystemExit, match="has no ja-en"):
        main(["data", "cat", "wmt20-robust1", "--langs", "ja-en"])


def test_specs_in_yaml(tmp_path):
    (tmp_path / "a.tsv").write_text("1\ta\tb\n")
    mapping = spec({"corpus": "a.tsv", "columns": [2, 3]}).beside(tmp_path)
    assert list(mapping.open(EN_JA).pairs()) == [("a", "b")]
    absent = spec(["a.tsv", "b.txt"]).beside(tmp_path).availability(EN_JA)
    assert absent == ("missing", (str(tmp_path / "b.txt"),))
    assert spec("kftt").beside(tmp_path) == spec("kftt")


def test_addresses_and_checksums_are_sacrebleus():
    from sacrebleu import DATASETS

    known = {x for d in DATASETS.values() for x in zip(d.data, d.md5 or (), strict=False)}
    ours = {(x.url, x.md5) for entry in catalogue().values() for x in entry.downloads if x.md5}
    assert len(ours) == 10
    assert ours <= known
    for name in ("wmt23", "wmt24"):
        theirs = DATASETS[name]._get_langpair_metadata(None)
        assert {str(x.langs): (x.members, x.columns[1]) for x in catalogue()[name].texts} == {
            langs: ([x["path"]], x["refs"][0]) if isinstance(x, dict) else (x, "refA")
            for langs, x in theirs.items()
        }


@needs_data
@pytest.mark.parametrize(
    ("name", "pattern", "langs", "count"),
    [
        ("kftt", "kftt-data-1.0", "en-ja", 1160),
        ("kftt-dev", "kftt-data-1.0", "ja-en", 1166),
        ("bsd", "bsd", "en-ja", 2120),
        ("bsd-dev", "bsd/dev.json", "en-ja", 2051),
        ("wmt22", "wmt22", "en-ja", 2037),
        ("wmt22", "wmt22", "ja-en", 2008),
        ("wmt23", "wmt23/*en-ja*", "en-ja", 2074),
        ("wmt23", "wmt23/*ja-en*", "ja-en", 1992),
        ("wmt21", "wmt21/xml/*en-ja*", "en-ja", 1000),
        ("wmt21", "wmt21/xml/*ja-en*", "ja-en", 1005),
        ("wmt20", "wmt20/newstest2020-enja.*", "en-ja", 1000),
        ("wmt20", "wmt20/newstest2020-jaen.*", "ja-en", 993),
        ("wmt20-dev", "wmt20/newsdev*", "ja-en", 1998),
        ("flores-dev", "flores200_dataset", "en-ja", 997),
        ("flores-devtest", "flores200_dataset", "en-ja", 1012),
        ("newstest2013", "wmt-ende/newstest2013.*", "en-de", 3000),
        ("newstest2014", "wmt-ende", "en-de", 3003),
    ],
)
def test_real_copies_give_the_published_counts(server, name, pattern, langs, count):
    fetch(name, copy=sorted(DATA.glob(pattern), key=lambda x: (".ref." in x.name, x)), langs=langs)
    assert spec(name).open(Langs.parse(langs)).check() == (count, 0)
    assert not server.asked


def test_gathering_the_papers_data(server, tmp_path):
    for names in ["wmt20-dev", "wmt20", "wmt21", "flores-dev flores-devtest", "kftt-train"]:
        publish(server, *names.split())
    parts = ["wmt20-dev", "wmt20", "flores-dev", "flores-devtest"]
    parts.append('{"corpus": "kftt-train", "sample": 10000}')
    for langs, count in [("en-ja", 15_007), ("ja-en", 15_000)]:
        assert gather(parts, langs=langs, out=tmp_path / langs).results["pairs"] == count
        assert len(set((tmp_path / langs).read_text().splitlines())) == count
    names, directions = ["wmt20-dev", "wmt20", "wmt21"], ["en-ja", "ja-en"]
    parts = [{"corpus": name, "langs": langs} for name in names for langs in directions]
    gather(parts, langs="en-ja", out=tmp_path / "dev")
    lines = (tmp_path / "dev").read_text().splitlines()
    assert len(lines) == 7994
    assert all(line.startswith(WORDS["en"]) for line in lines)
    assert len(list(spec(tmp_path / "dev").open(EN_JA.reversed).pairs())) == 7994


def test_gather_goes_by_contents_and_options_not_names(tmp_path, corpus_file, pairs, capsys):
    def run(path, sample=50, seed=0):
        gather([{"corpus": path, "sample": sample}], langs="en-ja", seed=seed, out=tmp_path / "out")
        return list(spec(tmp_path / "out").open(EN_JA).pairs())

    first = run(corpus_file)
    assert len(first) == 50
    assert first == [pair for pair in pairs if pair in first] != pairs[:50]
    (tmp_path / "moved.tsv").write_bytes(corpus_file.read_bytes())
    assert run(tmp_path / "moved.tsv") == first
    assert "up to date" in capsys.readouterr().err
    assert len(run(corpus_file, sample=60)) == 60
    assert run(corpus_file, seed=1) != first == run(corpus_file)
    assert run(corpus_file, sample=401) == pairs
    assert "fewer than 401 pairs" in capsys.readouterr().err
