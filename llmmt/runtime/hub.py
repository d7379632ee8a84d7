"""Finding a model's files: in a local folder, or on the Hugging Face hub as NAME[@REVISION]."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple

from llmmt.runtime.disk import is_disk_full
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import replace_file
from llmmt.runtime.progress import say
from llmmt.runtime.time_limit import within

RepoType = Literal["model", "dataset"]
CACHED_SECONDS, UNCACHED_SECONDS = 2.0, 30.0
"""How long to wait for the hub's answer, with and without a cached copy to fall back on."""
hub_timed_out = Event()
"""Once set, cached models are used without asking the hub."""
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "original/*", "consolidated*"]


class _Snapshot(NamedTuple):
    repository: str
    commit: str
    files: Sequence[str] = ()
    """All the files of that commit. Empty if the hub did not answer."""


def fetch(model: str, patterns: Sequence[str]) -> Path:
    """The folder `model`, or a copy of the files of that hub repository that match `patterns`."""
    return _local_folder(model) or download(model, patterns)


def download(name: str, patterns: Sequence[str], repo_type: RepoType = "model") -> Path:
    """The cached folder of a hub repository, with all its files that match `patterns`."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import filter_repo_objects
    from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

    repository, commit, files = _resolve(name, repo_type)
    allowed, ignored = list(patterns), _OTHER_RUNTIMES if repo_type == "model" else None
    snapshot = partial(
        snapshot_download,
        repository,
        repo_type=repo_type,
        revision=commit,
        allow_patterns=allowed,
        ignore_patterns=ignored,
    )
    with suppress(OSError):  # not cached, or only in part
        folder = Path(snapshot(local_files_only=True))
        wanted = filter_repo_objects(files, allow_patterns=allowed, ignore_patterns=ignored)
        if all((folder / file).exists() for file in wanted):
            return folder
    # Only weights and data take long enough to deserve a progress bar.
    has_weights = any(pattern.endswith((".safetensors", ".bin", ".ckpt")) for pattern in patterns)
    enable_progress_bars() if has_weights or repo_type == "dataset" else disable_progress_bars()
    with _explaining_failure(name):
        if not files:  # snapshot_download would wait for ever on a hub that does not answer
            _ask_hub(repository, repo_type, commit, UNCACHED_SECONDS)
        return Path(snapshot())


def pinned(model: str) -> tuple[str, str | None]:
    """A name that holds anywhere and later: an absolute path, or a repository and its commit."""
    if local := _local_folder(model):
        return str(local.resolve()), None
    snapshot = _resolve(model, "model")
    return snapshot.repository, snapshot.commit


def without_revision(model: str) -> str:
    return model if Path(model).expanduser().exists() else model.partition("@")[0]


def _local_folder(model: str) -> Path | None:
    local = Path(model).expanduser()
    if local.exists() and not local.is_dir():
        raise LlmmtError(f"{model} is a file. Name the model's folder.")
    return local if local.is_dir() else None


@cache
def _resolve(name: str, repo_type: RepoType) -> _Snapshot:
    """Ask the hub which commit `name` means. Once a process, so all files come from one commit."""
    from huggingface_hub import constants
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    repository, has_revision, revision = name.partition("@")
    if has_revision and Path(repository).expanduser().is_dir():
        raise LlmmtError(f"{repository} is a folder, which has no revisions. Leave out the @.")
    try:
        validate_repo_id(repository)
    except HFValidationError:
        raise LlmmtError(f"{name}: no such folder. Check the path.") from None
    if has_revision and (not revision or ".." in revision or revision.startswith("/")):
        raise LlmmtError(f"{name}: write a branch, a tag or a commit after the @.")
    revision = revision or "main"
    stored = Path(constants.HF_HUB_CACHE) / f"{repo_type}s--{repository.replace('/', '--')}"
    ref = stored / "refs" / revision
    known = ref.read_text().strip() if ref.is_file() else revision
    if (stored / "snapshots" / known).is_dir():
        snapshot = _ask_briefly(repository, repo_type, revision) or _Snapshot(repository, known)
    else:
        with _explaining_failure(name):
            snapshot = _ask_hub(repository, repo_type, revision, UNCACHED_SECONDS)
    if snapshot.commit != known:
        with suppress(OSError):  # a shared cache may be read-only
            replace_file(ref, snapshot.commit.encode())  # a download by commit records no ref
    return snapshot


def _ask_briefly(repository: str, repo_type: RepoType, revision: str) -> _Snapshot | None:
    if hub_timed_out.is_set():
        return None
    try:
        return _ask_hub(repository, repo_type, revision, CACHED_SECONDS)
    except TimeoutError:
        hub_timed_out.set()
        say("The hub does not answer, so cached copies are used. HF_HUB_OFFLINE=1 skips the wait.")
    except Exception:  # offline, refused, or gated since: the cached copy still serves
        pass
    return None


def _ask_hub(repository: str, repo_type: RepoType, revision: str, seconds: float) -> _Snapshot:
    """One request, in a thread, because the HTTP client's timeout does not cover a DNS lookup."""
    from huggingface_hub import HfApi

    def ask() -> _Snapshot:
        info: Any = HfApi().repo_info(
            repository, repo_type=repo_type, revision=revision, timeout=2 * seconds
        )
        if not re.fullmatch("[0-9a-f]{40}", info.sha or ""):
            raise OSError("its answer names no commit")
        return _Snapshot(repository, info.sha, [file.rfilename for file in info.siblings or ()])

    try:
        return within(seconds, ask)
    except TimeoutError:
        raise TimeoutError(f"no answer in {seconds:g} seconds") from None


@contextmanager
def _explaining_failure(name: str) -> Iterator[None]:
    from huggingface_hub.errors import RevisionNotFoundError

    try:
        yield
    except RevisionNotFoundError:
        raise LlmmtError(f"{name}: the hub has no such revision. Check the name.") from None
    except Exception as error:  # the HTTP client's errors share no base class with the hub's
        if is_disk_full(error):
            raise LlmmtError(
                f"There is no room on the disk to download {name}. Free some space, or set "
                "HF_HOME to a folder on another disk."
            ) from None
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise LlmmtError(
            f"{name} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({reason.rstrip('.')}). Check the name, run `hf auth login` if it is gated, "
            "or give the path of a local copy."
        ) from None
