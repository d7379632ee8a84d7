import pytest

from llmmt.runtime.manifest import Manifest
from tests.evaluate.world import World, write_lines

MARKUP = '</script><!--<img src=x onerror="document.title=1"><b>太字</b> &amp;'
FORMULA = "=1+1"
ODD_NAME = "[a_b]&<i>50%|$"


@pytest.fixture(scope="session")
def paper_sized(tmp_path_factory):
    """Seven systems on 10 and 8 columns, with text that a format might take for its own."""
    sets = {f"wmt20-robust{n}": "en-ja,ja-en" if n < 8 else "en-ja" for n in range(10)}
    world = World(tmp_path_factory.mktemp("report"), sets, lines=30)
    names = ["base", "=sum", ODD_NAME, "日本語モデル", "mix@1", "mix@2", "sft-only", "sft-10m"]
    systems = {name: world.system(name, 0.1 + n / 9) for n, name in enumerate(reversed(names))}
    lines = [MARKUP, FORMULA, *world.references["wmt20-robust0", "en-ja"][2:]]
    write_lines(systems["sft-10m"] / "wmt20-robust0.en-ja.txt", lines)
    (systems["sft-only"] / "wmt20-robust3.en-ja.txt").unlink()
    return world.evaluate(systems, metrics="chrf,bleu", manifests=manifests(world.folder))


def manifests(folder):
    near = [{"source": MARKUP, "target": "猫です。", "cosine": 0.41, "kept": True}]
    histogram = {"edges": [-1, 0, 0.5, 1], "counts": [0, 300, 1200]}
    details = {"histogram": histogram, "near_min": near, "near_max": []}
    curve = [{"step": n, "tokens": 9 * n, "dev_loss": 9 / n, "bleu": 20} for n in (500, 1500)]
    stages = {
        "filter": {"kept": 1000, "min": 0.4, "max": 0.95, "details": details},
        "exclude": {"pairs": 1000, "overlapping": 12, "removed": 0},
        "sft": {"kept_update": [500, 1500], "details": {"curve": curve}},
    }
    for stage, results in stages.items():
        manifest = Manifest(stage=stage, settings={"langs": "en-ja"}, inputs={}, results=results)
        manifest.write(folder / f"{stage}.manifest.json")
    return list(folder.glob("*.manifest.json"))
