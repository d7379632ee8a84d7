"""Finding the metrics that each system of an evaluation was optimised on."""

from llmmt.metrics.optimised import Optimised, distinct, of_model, of_translations
from llmmt.models.folders import ModelFolder
from llmmt.stages.evaluate.systems import Outputs
from llmmt.stages.evaluate.texts import Texts


def optimised_outputs(outputs: Outputs, texts: Texts) -> dict[tuple[str, str], list[Optimised]]:
    """By run and set, from the manifests of the translations and of the models that made them."""
    models = {job.out: job.folder for job in outputs.jobs}
    return {
        (str(run), name): distinct([*_of_weights(models.get(file)), *of_translations(file)])
        for (run, name), file in outputs.files.items()
        if name in texts
    }


def _of_weights(model: ModelFolder | None) -> list[Optimised]:
    """An adapter from another trainer has no manifest, but its base may have."""
    return [*_of_weights(model.base), *of_model(model.path)] if model else []
