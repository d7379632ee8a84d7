"""The last step of training a causal LM."""

from llmmt.convert.portable import write_companions
from llmmt.models.folders import ModelFolder
from llmmt.runtime.outputs import Draft
from llmmt.tokens.prompts import Prompts


def finish_trained(draft: Draft, source: ModelFolder, prompts: Prompts | None = None) -> None:
    """Complete the trained folder. The kept weights may have been saved by an earlier release."""
    write_companions(draft.path, source, prompts)
