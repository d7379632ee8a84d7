"""The submitted systems of WMT22."""

from llmmt.corpus.lines import read_lines
from tests.helpers import DATA

TEXT = DATA / "wmt22" / "txt"


def files(direction):
    """The source, the reference and each system's output."""
    (source,) = TEXT.glob(f"sources/*.{direction}.*")
    (reference,) = TEXT.glob(f"references/*.{direction}.*")
    outputs = sorted(TEXT.glob(f"system-outputs/*.{direction}.*"))
    return source, reference, {path.name.split(".")[3]: path for path in outputs}


def texts(direction):
    source, reference, outputs = files(direction)
    systems = {name: list(read_lines(path)) for name, path in outputs.items()}
    return list(read_lines(source)), list(read_lines(reference)), systems
