"""Every download here is from a loopback server that holds generated text in official layouts."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from llmmt.cli.main import main
from llmmt.corpus.languages import Langs
from llmmt.corpus.sets.catalogue import Download, SetUnavailable, catalogue
from llmmt.corpus.spec import CorpusSpec
from llmmt.stages.data.gather import gather
from llmmt.stages.data.sets import fetch
from tests.helpers import DATA, needs_data

EN_JA = Langs("en", "ja")
WORDS = {"en": '"The sentence', "ja": "これは文です", "de": "Das ist der Satz"}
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
        self.send_response(200)
        self.send_header("Content-Length", str(len(body) + self.server.shortfall))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.shortfall = {}, [], 0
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
        ("jesc", lambda body: packed({"split/dev": "a\tあ\n"}), "no split/test"),
        ("jesc", lambda body: packed({"split/test": "a\tあ\n"}), "has 1 lines, but .* has 2,000"),
        ("wmt21", lambda body: body + b"\0", "checksum"),
    ],
)
def test_a_broken_download_leaves_nothing_behind(server, name, damage, message):
    publish(server, name)
    whole = server.files
    server.files = {path: damage(body) for path, body in whole.items()}
    with pytest.raises(SetUnavailable, match=message):
        fetch(name)
    server.files, server.shortfall = whole, 1
    with pytest.raises(SetUnavailable, match="broke off"):
        fetch(name)
    server.shortfall = 0
    assert fetch(name)[0].state == "at hand"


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
    assert capsys.readouterr().out.count("at hand") == 2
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
    assert len(ours) == 8
    assert ours <= known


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
    fetch(name, copy=sorted(DATA.glob(pattern)), langs=langs)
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
