"""The settings of a reward: its parts and their weights, what it reads, and what it costs."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from llmmt.metrics.comet.folder import DEFAULT_COMET, DEFAULT_QE, CometFolder
from llmmt.metrics.comet.memory import comet_bytes
from llmmt.metrics.comet.metric import Comet, CometKind
from llmmt.metrics.optimised import NEURAL, Means, Optimised
from llmmt.metrics.rewards.function import RewardFunction, function_name
from llmmt.metrics.rewards.mix import Reward
from llmmt.metrics.rewards.parts import LEXICAL, Part, lexical_part, neural_part
from llmmt.models.encoders.folder import EncoderPrecision
from llmmt.models.folders import ModelName
from llmmt.runtime.errors import suggestion
from llmmt.runtime.settings import Accepts, Role, Settings, split_commas


def _weights(value: Any) -> dict[str, float]:
    """From `"comet=0.7,chrf=0.3"`, a list of such terms or of functions, or a mapping."""
    terms: list[tuple[Any, Any]] = []
    if isinstance(value, Mapping):
        terms += value.items()
    else:
        for given in value if isinstance(value, list | tuple) else [value]:
            for term in split_commas(given) if isinstance(given, str) else [given]:
                has_weight = isinstance(term, str) and "=" in term.rpartition(":")[2]
                terms.append(term.rsplit("=", 1) if has_weight else (term, 1))
    weights = {_part_name(name): _weight(weight) for name, weight in terms}
    if len(weights) < len(terms) or not terms:
        raise ValueError("name one or more rewards, each of them once")
    return weights


def _as_text(value: Any) -> str:
    """One spelling for each mix, so that a manifest can compare it."""
    weights = _weights(value).items()
    return ",".join(name if weight == 1 else f"{name}={weight}" for name, weight in weights)


def _weight(given: Any) -> float:
    with suppress(TypeError, ValueError):
        if 0 < (weight := float(given)) < math.inf:
            return weight
    raise ValueError(f"a weight is a number above 0, as in comet=0.7,chrf=0.3, not {given!r}")


def _part_name(part: Any) -> str:
    if callable(part):
        return function_name(part)
    name = str(part).strip()
    if name not in NEURAL + LEXICAL and not all(name.rpartition(":")):
        hint = suggestion(name, NEURAL + LEXICAL)
        raise ValueError(f"{name!r} is no reward. {hint} Name a function as FILE.py:FUNCTION")
    return name


class RewardSettings(Settings, title="Reward"):
    reward: Annotated[str, BeforeValidator(_as_text), Accepts("Any")] = "comet"
    """comet, qe (which needs no reference), chrf, chrf++, bleu, or a Python function as
    FILE.py:FUNCTION. Mix them with weights, as in comet=0.7,chrf=0.3."""
    comet_model: Annotated[ModelName, Role.INPUT] = DEFAULT_COMET
    """The model of the reward comet: its hub name or folder."""
    qe_model: Annotated[ModelName, Role.INPUT] = DEFAULT_QE
    """The model of the reward qe, which estimates quality from the source alone."""
    reward_precision: EncoderPrecision = "auto"
    """The precision of those models. auto is fp16 on a GPU, and fp32 on the CPU."""
    fault_reward: float = 0.0
    """The reward of an empty, copied, looping or wrong-language output. Lower it for a reward
    that is often negative."""

    def check(self) -> None:
        self._metrics()
        self._functions()

    @property
    def reward_weights(self) -> dict[str, float]:
        return _weights(self.reward)

    @property
    def needs_references(self) -> bool:
        built_in = any(name in ("comet", *LEXICAL) for name in self.reward_weights)
        return built_in or any(x.needs_references for x in self._functions().values())

    def reward_inputs(self) -> dict[str, list[Path]]:
        """The files that decide the reward, for `Output`."""
        inputs = {f"{name}_model": metric.files for name, metric in self._metrics().items()}
        code = [function.file for function in self._functions().values()]
        return inputs | ({"reward_code": code} if code else {})

    def reward_bytes(self, on_gpu: bool) -> int:
        """The device memory of the reward's models, without any that a user's function loads."""
        folders = map(CometFolder, self._models().values())
        return sum(comet_bytes(folder, self.reward_precision, on_gpu) for folder in folders)

    def load_reward(self) -> Reward:
        """Load the reward's models onto this rank's device."""
        parts: dict[str, Part] = {x: lexical_part(x) for x in self.reward_weights if x in LEXICAL}
        parts |= {name: neural_part(metric) for name, metric in self._metrics().items()}
        parts |= self._functions()
        return Reward(
            {name: parts[name] for name in self.reward_weights},
            self.reward_weights,
            self.fault_reward,
        )

    def optimised_on(self, by: Means) -> list[dict[str, Any]]:
        """The reward's parts, as a trained model's manifest records them."""
        models: dict[Any, str] = self._models()
        return [
            Optimised(metric=x, by=by, model=models.get(x)).model_dump()
            for x in self.reward_weights
        ]

    def _models(self) -> dict[CometKind, str]:
        models: dict[CometKind, str] = {"comet": self.comet_model, "qe": self.qe_model}
        return {kind: model for kind, model in models.items() if kind in self.reward_weights}

    def _metrics(self) -> dict[str, Comet]:
        models = self._models().items()
        return {kind: Comet(model, "auto", self.reward_precision, kind) for kind, model in models}

    def _functions(self) -> dict[str, RewardFunction]:
        return {name: RewardFunction(name) for name in self.reward_weights if ":" in name}
