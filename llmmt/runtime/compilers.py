"""Finding a missing compiler before the library that needs it fails with a traceback."""

import os
import shutil
import sysconfig
from pathlib import Path


def compile_problem(device_type: str) -> str | None:
    """Why torch.compile cannot work on this kind of device, with the remedy; None if it can."""
    if device_type == "cuda":  # Triton builds a small C extension to launch its kernels
        return _missing("Triton, which torch.compile uses on a GPU,", "CC", ("gcc", "clang"))
    return _missing("torch.compile", "CXX", ("g++",))


def deepspeed_build_problem() -> str | None:
    """Why DeepSpeed cannot build its C++ ops, which offloading and ranks on the CPU use."""
    return _missing("DeepSpeed", "CXX", ("c++",))


def _missing(user: str, variable: str, programs: tuple[str, ...]) -> str | None:
    """Looks where those libraries look: at `variable`, and otherwise for `programs` on PATH."""
    language = "C" if variable == "CC" else "C++"
    if named := os.environ.get(variable, "").strip():
        if not shutil.which(named.split()[0]):
            return (
                f"{variable} is {named!r}, which is not a program. Set it to a {language} compiler."
            )
    elif not any(map(shutil.which, programs)):
        return (
            f"{user} needs a {language} compiler, and {programs[0]} is not on PATH. Install one "
            f"(apt install build-essential, or module load gcc), or name one in {variable}."
        )
    headers = Path(sysconfig.get_path("include", "posix_prefix"))
    if not (headers / "Python.h").exists():
        return (
            f"{user} needs Python's C headers, and {headers} has no Python.h. Install them "
            f"(apt install python{sysconfig.get_python_version()}-dev)."
        )
    return None
