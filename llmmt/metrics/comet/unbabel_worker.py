"""Runs in unbabel-comet's environment: a line of segments in, a line of scores out, as JSON."""

import json
import os
import sys
from importlib import import_module
from typing import Any


def is_truncated(model: Any, sample: dict[str, str]) -> bool:
    limit = model.encoder.max_positions - 2
    read = getattr(model.hparams, "input_segments", None)  # set where the texts are joined
    fields = read or (list(sample) if model.requires_references() else ["src", "mt"])
    fields = [field for field in fields if field in sample]
    lengths = [len(model.encoder.tokenizer(sample[field])["input_ids"]) for field in fields]
    return max(lengths) > limit or (bool(read) and sum(lengths) > model.encoder.max_positions)


def serve(checkpoint: str, precision: str, local_rank: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Lightning prints there too
    # This is not a rank of the job that started it, and Lightning must not take it for one.
    for name in list(os.environ):
        if name.startswith(("SLURM_", "TORCHELASTIC_")) or name.endswith(("RANK", "WORLD_SIZE")):
            del os.environ[name]
    model = import_module("comet").load_from_checkpoint(checkpoint)
    if precision == "fp16":
        model.half()
    cuda = import_module("torch").cuda
    gpus = int(cuda.is_available())
    devices = [int(local_rank) % cuda.device_count()] if gpus else None
    options = {"gpus": gpus, "devices": devices, "progress_bar": False, "num_workers": 0}
    for line in sys.stdin:
        samples = [dict(zip(("src", "mt", "ref"), row, strict=False)) for row in json.loads(line)]
        scores = model.predict(samples, **options).scores
        cut = [is_truncated(model, sample) for sample in samples]
        print(json.dumps(list(zip(scores, cut, strict=True))), file=answers, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
