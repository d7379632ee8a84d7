"""`llmmt score` beside sacrebleu and unbabel-comet, on five systems submitted to WMT22.

    python benchmarks/score.py --data DATA lexical
    python benchmarks/score.py --data DATA memory
    python benchmarks/score.py comet --shape xlm-r-large --segments 2037 --batch-sizes 64 256
    python benchmarks/score.py --data DATA qe --batch-sizes 4 16
    python benchmarks/score.py --data DATA reward
    python benchmarks/score.py --data DATA drift --segments 200

Without --comet-model, COMET is a stand-in: the real weights of --encoder, or random ones in
--shape, under a random head with every layer in the mix, scaled so that segment scores have a
deviation of 10 points. Where unbabel-comet is not installed, the peer is its encoder alone.
`qe` gives the stand-in CometKiwi's layout. `reward` times the chrF reward beside sacrebleu.
`drift` compares fp16 with fp32. On the CPU it rounds as a GPU does: fp16 values, fp32 sums.
"""

import argparse
import json
import os
import resource
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import torch
import yaml
from shapes import ENCODER_SHAPES, save_padding_encoder
from texts import add_data_option, made_up, pretraining_pairs, sides
from timing import note, show, timed
from torch.overrides import TorchFunctionMode

from llmmt.corpus.languages import Langs
from llmmt.corpus.lines import read_lines
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.comet.folder import CometFolder
from llmmt.metrics.comet.metric import Comet, CometKind
from llmmt.metrics.comet.unbabel import comet_python
from llmmt.metrics.rewards import Group, RewardSettings
from llmmt.models.encoders.folder import EncoderFolder
from llmmt.stages.doctor.random_models import save_comet

# Its fastest use: sorted batches, the embedding cache across systems, and fp16 on a GPU.
UNBABEL = """
import json, sys, time, torch
from comet import load_from_checkpoint
checkpoint, batch_size, *files = sys.argv[1:]
sources, references, *systems = ([line.strip() for line in open(file)] for file in files)
model, gpus = load_from_checkpoint(checkpoint), int(torch.cuda.is_available())
if gpus:
    model.half()
model.set_embedding_cache()
start, scores = time.perf_counter(), []
for outputs in systems:
    samples = [{"src": s, "mt": h, "ref": r} for s, h, r in zip(sources, outputs, references)]
    scores += model.predict(samples, int(batch_size), gpus, progress_bar=False).scores
print(json.dumps([time.perf_counter() - start, scores]))
"""
# What unbabel-comet spends its time on, with each text encoded once. It gives no scores.
ENCODER_ALONE = """
import json, sys, time, torch, transformers
folder, batch_size, *files = sys.argv[1:]
texts = sorted({line.strip() for file in files for line in open(file)}, key=len)
device, dtype = ("cuda", "float16") if torch.cuda.is_available() else ("cpu", "float32")
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
model = transformers.AutoModel.from_pretrained(folder, dtype=dtype).to(device)
start, size = time.perf_counter(), int(batch_size)
options = {"padding": True, "truncation": True, "max_length": 510, "return_tensors": "pt"}
with torch.inference_mode():
    for first in range(0, len(texts), size):
        states = model(**tokenizer(texts[first : first + size], **options).to(device))[0]
states.sum().item()
print(json.dumps([time.perf_counter() - start, None]))
"""


def wmt22_texts(data: Path | None, direction: str) -> dict[str, list[str]]:
    """The source, the reference and five systems, by file name."""
    if data:
        kinds = [data / "wmt22/txt" / kind for kind in ("sources", "references", "system-outputs")]
        paths = [path for kind in kinds for path in sorted(kind.glob(f"*.{direction}.*"))]
        return {path.name: list(read_lines(path)) for path in paths}
    texts = {"source": [pair.source for pair in made_up(2037)]}
    for seed, name in enumerate(["reference", *"ABCDE"]):
        texts[f"made-up.{direction}.hyp.{name}"] = [
            pair.target for pair in made_up(2037, seed=seed)
        ]
    return texts


def wmt22_files(data: Path | None, direction: str, segments: int | None, work: Path) -> list[Path]:
    """Those texts, cut to evenly spaced segments."""
    folder, files = Path(mkdtemp(dir=work)), []
    for name, lines in wmt22_texts(data, direction).items():
        lines = lines[:: max(len(lines) // (segments or len(lines)), 1)][:segments]
        files.append(folder / name)
        files[-1].write_text("\n".join(lines) + "\n", encoding="utf-8")
    return files


def segments_of(files: list[Path]) -> list[Segment]:
    sources, references, *systems = ([x.strip() for x in read_lines(file)] for file in files)
    return [Segment(*row) for x in systems for row in zip(sources, x, references, strict=True)]


def llmmt_score(direction: str, files: list[Path], *options: Any) -> list[Any]:
    source, reference, *systems = files
    inputs = ["--source", source, "--reference", reference, "--baseline", systems[0]]
    return [
        sys.executable,
        "-m",
        "llmmt",
        "score",
        *systems,
        "--langs",
        direction,
        *inputs,
        *options,
    ]


def lexical(data: Path | None, work: Path) -> None:
    rows = []
    for direction in ("en-ja", "ja-en"):
        for segments in (20, None):
            files = wmt22_files(data, direction, segments, work)
            peer = [sys.executable, "-m", "sacrebleu", files[1], "-l", direction, "-i", *files[2:]]
            peer += ["-m", "bleu", "chrf", "--paired-bs", "-f", "text", "--paired-jobs"]
            # Its worker processes cannot take MeCab with them.
            workers = ["1", "1"] if direction == "en-ja" else ["1", str(os.cpu_count())]
            theirs = min(timed([*peer, jobs], work)[0] for jobs in workers)
            command = llmmt_score(direction, files, "--metrics", "bleu,chrf")
            ours = min(timed(command, work)[0] for _ in range(2))
            rows.append([direction, segments or "all", theirs, ours, ours / theirs])
    show(rows, ["BLEU and chrF", "Segments", "sacrebleu, s", "llmmt, s", "Share"])


def memory(data: Path, work: Path, count: int = 200_000) -> None:
    """WMT's training text, repeated with a number. The system has every fifth word wrong."""
    files = [work / name for name in ("source", "reference", "system")]
    for file, side in zip(files, ("en", "de", "de"), strict=True):
        lines = list(read_lines(data / f"wmt-ende/train.{side}.xz"))
        with file.open("w", encoding="utf-8") as out:
            for n in range(count):
                words = [str(n // len(lines) + 1), *lines[n % len(lines)].split()]
                if file == files[2]:
                    words[2::5] = ["der"] * len(words[2::5])
                print(*words, file=out)
    seconds, _ = timed(llmmt_score("en-de", files, "--metrics", "bleu,chrf"), work)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{count:,} lines took {seconds:.1f} s and {peak:,.0f} MiB.")


def reward(data: Path | None) -> None:
    """Updates of 64 sources, each with its five systems' outputs as the group."""
    from sacrebleu import CHRF

    rows = zip(*wmt22_texts(data, "en-ja").values(), strict=True)
    groups = [Group(Langs("en", "ja"), row[0], row[1], row[2:]) for row in rows]
    ours, theirs = RewardSettings(reward="chrf").load_reward(), CHRF().sentence_score
    start = time.perf_counter()
    for first in range(0, len(groups), 64):
        ours(groups[first : first + 64])
    middle = time.perf_counter()
    count = len([theirs(x, [group.reference]) for group in groups for x in group.outputs])
    rates = round(count / (middle - start)), round(count / (time.perf_counter() - middle))
    show([rates], ["chrF reward with its checks, outputs a second", "sacrebleu's chrF alone"])


def make_unified(folder: CometFolder) -> None:
    """Turn a regression model into one with the settings of wmt22-cometkiwi-da."""
    saved, width = torch.load(folder.checkpoint), folder.encoder_config["hidden_size"]
    saved["state_dict"] |= torch.nn.Linear(width, 3072).state_dict(prefix="estimator.ff.0.")
    settings = saved["hyper_parameters"]
    settings |= {"class_identifier": "unified_metric", "input_segments": ["mt", "src"]}
    torch.save(saved, folder.checkpoint)
    patched = settings | {"layer_transformation": "sparsemax_patch"}
    (folder.path / "hparams.yaml").write_text(yaml.safe_dump(patched))


def save_stand_in(options: argparse.Namespace, work: Path) -> str:
    if options.shape:
        texts = sides(pretraining_pairs(options.data, 30_000))
        encoder = save_padding_encoder(work / "encoder", texts, ENCODER_SHAPES[options.shape])
    else:
        encoder = EncoderFolder(options.encoder).weights[0].parent
    model = str(save_comet(work / "stand-in", encoder))
    if options.part == "qe":
        make_unified(CometFolder(model))
    sample = segments_of(wmt22_files(options.data, "en-ja", 30, work)[:3])
    deviation = np.std([score for score, _ in Comet(model, precision="fp32").model.score(sample)])
    saved = torch.load(CometFolder(model).checkpoint)
    for part in ("weight", "bias"):
        saved["state_dict"][f"estimator.ff.6.{part}"] *= 0.1 / (deviation or 1)
    torch.save(saved, CometFolder(model).checkpoint)
    return model


def comet(
    kind: CometKind, model: str, files: list[Path], batch_sizes: list[int], work: Path
) -> None:
    command = llmmt_score("en-ja", files, "--metrics", kind, f"--{kind}-model", model)
    whole, _ = timed(command, work)
    loaded, start = Comet(model).model, time.perf_counter()
    ours = np.array([score for score, _ in loaded.score(segments_of(files))])
    scoring = time.perf_counter() - start
    rows: list[list[Any]] = [["**llmmt**", whole, scoring]]
    name, peer = (
        "unbabel-comet",
        [comet_python(), "-I", "-c", UNBABEL, CometFolder(model).checkpoint],
    )
    if not comet_python().exists():
        name = "transformers, the encoder alone"
        peer = [sys.executable, "-c", ENCODER_ALONE, CometFolder(model).encoder]
    for size in batch_sizes:
        note(str(rows[-1]))
        their_whole, printed = timed([*peer, str(size), *files], work)
        their_scoring, theirs = json.loads(printed.splitlines()[-1])
        ratios = their_whole / whole, their_scoring / scoring
        gap = theirs and np.abs(ours - theirs).max()
        rows.append([f"{name}, batch {size}", their_whole, their_scoring, *ratios, gap])
    titles = [f"{kind.upper()}, {len(ours):,} segments in all", "Command, s", "Scoring, s"]
    show(rows, [*titles, "Command ratio", "Scoring ratio", "Largest gap"], ".3g")


class Fp32Sums(TorchFunctionMode):
    """Matrix products as a GPU does them in fp16, which is also far quicker on the CPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and args[0].dtype == torch.float16:
            return func(*(tensor.float() for tensor in args)).half()
        return func(*args, **kwargs or {})


def drift(model: str, files: list[Path]) -> None:
    segments, systems = segments_of(files), [file.name.split(".")[3] for file in files[2:]]
    full = np.array(Comet(model, precision="fp32").model.score(segments))[:, 0]
    with nullcontext() if torch.cuda.is_available() else Fp32Sums():
        half = np.array(Comet(model, precision="fp16").model.score(segments))[:, 0]
    moved = 100 * (half - full).reshape(len(systems), -1)
    print(f"Segment scores have a deviation of {100 * full.std():.1f} points.\n")
    rows = zip(systems, moved.mean(axis=1), np.abs(moved).max(axis=1), strict=True)
    show(rows, ["fp16 against fp32", "System score moved by", "A segment, at most"], ".4f")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "part",
        nargs="?",
        choices=["lexical", "comet", "qe", "reward", "drift", "memory"],
        help="default: the first two",
    )
    add_data_option(parser)
    parser.add_argument("--segments", type=int, default=40, help="for COMET")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--encoder", default="FacebookAI/xlm-roberta-base")
    parser.add_argument("--shape", choices=ENCODER_SHAPES, help="random weights, not --encoder")
    parser.add_argument("--comet-model")
    options = parser.parse_args()
    if options.part == "memory" and not options.data:
        parser.error("memory needs --data")
    with TemporaryDirectory() as name:
        work = Path(name)
        if options.part in ("lexical", None):
            lexical(options.data, work)
        if options.part == "memory":
            memory(options.data, work)
        if options.part == "reward":
            reward(options.data)
        if options.part in ("lexical", "memory", "reward"):
            return
        files = wmt22_files(options.data, "en-ja", options.segments, work)
        model = options.comet_model or save_stand_in(options, work)
        if options.part == "drift":
            drift(model, files)
        else:
            kind: CometKind = "qe" if options.part == "qe" else "comet"
            comet(kind, model, files, options.batch_sizes, work)


if __name__ == "__main__":
    main()
