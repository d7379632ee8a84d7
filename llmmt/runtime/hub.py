"""From a model's name to a folder on disk."""

from collections.abc import Sequence
from pathlib import Path

from llmmt.runtime.errors import LlmmtError


def _is_cached(model: str, patterns: Sequence[str]) -> bool:
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE) / f"models--{model.replace('/', '--')}" / "snapshots"
    return any(file for pattern in patterns for file in snapshots.glob(f"*/{pattern}"))


def fetch(model: str, patterns: Sequence[str]) -> Path:
    """The folder `model`, or a copy of the files of that hub repository that match `patterns`."""
    local = Path(model).expanduser()
    if local.is_dir():
        return local
    if local.exists():
        raise LlmmtError(f"{model} is a file. Name the model's folder.")

    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    # Only weights that are not here yet take long enough to deserve a bar.
    heavy = [pattern for pattern in patterns if pattern.endswith((".safetensors", ".bin", ".ckpt"))]
    enable_progress_bars() if heavy and not _is_cached(model, heavy) else disable_progress_bars()
    try:
        other_runtimes = ["onnx/*", "openvino/*", "original/*", "consolidated*"]
        return Path(
            snapshot_download(model, allow_patterns=list(patterns), ignore_patterns=other_runtimes)
        )
    except HFValidationError:
        raise LlmmtError(f"{model}: no such folder. Check the path.") from None
    except OSError as error:
        reason = str(error).strip().splitlines()[0]
        raise LlmmtError(
            f"{model} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({reason.rstrip('.')}). Check the name, run `hf auth login` if the model is gated, "
            "or give the path of a local copy."
        ) from None
