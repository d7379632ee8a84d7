import csv
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from llmmt.runtime.manifest import Manifest
from tests.evaluate.world import World, write_lines

MARKUP = '</script><!--<img src=x onerror="document.title=1"><b>太字</b> &amp;'
FORMULA = "=1+1"
ODD_NAME = "[a_b]&<i>50%|$"
BROKEN = "broken & mended?a=#1 with a name that is too long for a phone"
CURVE = {"late": 1_800_000_000, "early": 200_000_000}


@pytest.fixture(scope="session")
def paper_sized(tmp_path_factory):
    """Seven systems on 10 and 8 columns, with text that a format might take for its own."""
    sets = {f"wmt20-robust{n}": "en-ja,ja-en" if n < 8 else "en-ja" for n in range(10)}
    world = World(tmp_path_factory.mktemp("report"), sets, lines=30)
    names = ["base", "=sum", ODD_NAME, "日本語モデル", "mix@1", "mix@2", "sft-only", "sft-10m"]
    systems = {name: world.system(name, 0.1 + n / 9) for n, name in enumerate(reversed(names))}
    lines = [MARKUP, FORMULA, *world.references["wmt20-robust0", "en-ja"][2:]]
    write_lines(systems["sft-10m"] / "wmt20-robust0.en-ja.txt", lines)
    for name in ("wmt20-robust1", "wmt20-robust3"):
        write_lines(
            systems["mix@2"] / f"{name}.en-ja.txt", ["", *world.references[name, "en-ja"][1:]]
        )
    (systems["sft-only"] / "wmt20-robust3.en-ja.txt").unlink()
    return world.evaluate(systems, metrics="chrf,bleu", manifests=manifests(world.folder))


@pytest.fixture(scope="session")
def faulty(tmp_path_factory):
    """One set, whose first line was in the training data, with a curve and two faulty systems."""
    world = World(tmp_path_factory.mktemp("faulty"), {"news": "ja-en"}, lines=60)
    references = world.references["news", "ja-en"]
    world.suite["news"] = {"corpus": world.folder / "news.tsv", "columns": "2,1", "langs": "ja-en"}
    world.suite["news"]["seen_in"] = write_lines(world.folder / "seen.txt", references[:1])
    systems = {x: world.system(x, n) for x, n in {"base": 0.5, "early": 0.9, "late": 0.1}.items()}
    lines = list(references)
    for number in (1, 5, 9, 40):
        lines[number - 1] = lines[number - 1][:7]
    lines[11], lines[19] = "", "It’s room 101, don't say (a+b) in the ２０２４ ｶﾞｲﾄﾞ or the ﬁnale."
    systems[BROKEN] = write_lines(world.folder / "broken.txt", lines)
    systems["shifted"] = write_lines(world.folder / "shifted.txt", [*references[1:], "The end."])
    return world.evaluate(systems, metrics="chrf,bleu", curves={"mix": CURVE})


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def opened(browser, evaluation, fragment=""):
    """The report's page, which must raise no error and ask for no other file."""
    events, address = [], (evaluation.out / "report.html").as_uri()
    with browser.new_page() as page:
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: events.append(error))
        page.on("console", lambda message: events.append(message.text))
        page.on("request", lambda request: events.append(request.url))
        page.goto(address + fragment)
        yield page
    assert set(events) == {address}


def choose(page, **choices):
    for name, choice in choices.items():
        page.select_option(f"#{name}", choice)


def cards(page):
    script = "rows => rows.map((x) => [...x.querySelectorAll('td')].map((td) => td.textContent))"
    return page.eval_on_selector_all("#rows article", script)


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def manifests(folder):
    near = [{"source": MARKUP, "target": "猫です。", "cosine": 0.41, "kept": True}]
    histogram = {"edges": [-1, 0, 0.5, 1], "counts": [1, 300, 20_000_000]}
    details = {"histogram": histogram, "near_min": near, "near_max": []}
    curve = [{"step": n, "tokens": 9 * n, "dev_loss": 900 / n, "bleu": 20} for n in (500, 1500)]
    stages = {
        "filter": {"kept": 1000, "min": 0.4, "max": 0.95, "details": details},
        "exclude": {"pairs": 1000, "overlapping": 12, "removed": 0},
        "sft": {"kept_update": [500, 1500], "dev_loss_before": 5, "details": {"curve": curve}},
        "lora": {"kept_update": 500, "details": {"curve": [curve[0] | {"dev_loss": 3}]}},
    }
    for name, results in stages.items():
        stage = "sft" if name == "lora" else name
        manifest = Manifest(stage=stage, settings={"langs": "en-ja"}, inputs={}, results=results)
        manifest.write(folder / f"{name}.manifest.json")
    return list(folder.glob("*.manifest.json"))
