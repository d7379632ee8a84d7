"""A user's Python function as a reward, named as FILE.py:FUNCTION or MODULE:FUNCTION."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import xxhash

from llmmt.corpus.languages import Langs
from llmmt.metrics.comet.cache import Segment
from llmmt.metrics.ngrams import Floats
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.files import cache_folder, replace_file, require_file

_ARGUMENTS = ("sources", "outputs", "references", "langs")


def function_name(function: Callable[..., Any]) -> str:
    """The name by which a manifest records `function`, and by which it is found again."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    if getattr(sys.modules.get(module), name, None) is not function:
        raise ValueError("a reward function must be a `def` at the top level of a module or cell")
    return f"{module}:{name}"


class RewardFunction:
    """It is called once for each direction of a batch, with those arguments that it names."""

    def __init__(self, name: str) -> None:
        self._name = name
        place, _, attribute = name.rpartition(":")
        with self._explaining_failure():
            self._module = _import_file(place) if place.endswith(".py") else import_module(place)
        if not callable(function := getattr(self._module, attribute, None)):
            known = [x for x, value in vars(self._module).items() if inspect.isfunction(value)]
            raise LlmmtError(f"{place} has no function {attribute}. {suggestion(attribute, known)}")
        self._function = function
        parameters = inspect.signature(function).parameters
        takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
        self._arguments = [x for x in _ARGUMENTS if takes_any or x in parameters]
        try:
            inspect.signature(function).bind(**dict.fromkeys({"outputs", *self._arguments}))
        except TypeError as error:
            raise LlmmtError(
                f"The reward {name} cannot be called ({error}). It must take `outputs`, and may "
                "take `sources`, `references` and `langs`, by those names."
            ) from None
        references = parameters.get("references")
        self.needs_references = references is not None and references.default is references.empty

    @property
    def file(self) -> Path:
        """The code, so that a run with an edited reward is not taken for the same run."""
        file = getattr(self._module, "__file__", None)
        if file and self._module.__name__ != "__main__":
            return Path(file)
        # A notebook has no file, and the rest of a script is no part of the reward.
        try:
            source = inspect.getsource(self._function).encode()
        except (OSError, TypeError):
            raise LlmmtError(f"The code of {self._name} is unknown. Put it in a file.") from None
        copy = cache_folder("rewards") / f"{xxhash.xxh3_128_hexdigest(source)}.py"
        replace_file(copy, source)
        return copy

    def __call__(self, langs: Langs, segments: Sequence[Segment]) -> Floats:
        sources, outputs, references = map(list, zip(*segments, strict=True))
        values = sources, outputs, references if any(references) else None, str(langs)
        offered = dict(zip(_ARGUMENTS, values, strict=True))
        with self._explaining_failure():
            returned = self._function(**{name: offered[name] for name in self._arguments})
        if hasattr(returned, "tolist"):  # a tensor, on any device
            returned = returned.tolist()
        try:
            rewards = np.array(returned, float)
        except (TypeError, ValueError):
            rewards = np.array(np.nan)
        if rewards.shape != (len(outputs),):
            raise LlmmtError(
                f"The reward {self._name} must return a number for each of its {len(outputs)} "
                f"outputs, but returned {returned!r:.80}."
            )
        if len(bad := np.flatnonzero(~np.isfinite(rewards))):
            raise LlmmtError(
                f"The reward {self._name} gave {returned[bad[0]]} for {outputs[bad[0]]!r}. "
                "It must give every output a finite number."
            )
        return rewards

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except LlmmtError:
            raise
        except Exception as error:  # the user's code may raise anything
            frames = traceback.extract_tb(error.__traceback__)
            own = [x for x in frames if x.filename != __file__ and not _is_library(x.filename)]
            place = f" in {own[-1].filename}, line {own[-1].lineno}" if own else ""
            raise LlmmtError(
                f"The reward {self._name} failed{place}: {type(error).__name__}: {error}"
            ) from error


def _is_library(file: str) -> bool:
    return file.startswith((sys.prefix, sys.base_prefix, "<frozen"))


def _import_file(place: str) -> ModuleType:
    """Run a file once for each of its versions. As in a script, it may import its neighbours."""
    file = require_file(Path(place).expanduser()).resolve()
    code = file.read_bytes()
    name = f"llmmt_reward_{xxhash.xxh3_64_hexdigest(bytes(file) + code)}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, file)
        assert spec
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        sys.modules[name] = module = module_from_spec(spec)  # dataclasses look their module up
        try:
            # Not by the loader, whose bytecode cache misses an edit within the same second.
            exec(compile(code, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
