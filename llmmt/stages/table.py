"""The table of stages. The command line, the Python API and recipes are all built from it.

It holds only text, so that `import llmmt` and `llmmt --help` import no stage.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class StageEntry(NamedTuple):
    command: str
    """What follows `llmmt` on the command line."""
    function: str
    """`module:name` within llmmt. The name is the stage's name in Python and in recipes."""
    summary: str
    render: str | None = "builtins:str"
    """What turns the result into text. None if the stage writes its own standard output."""
    distributed: bool = False
    """Whether a recipe with several GPUs starts it under the launcher."""

    @property
    def name(self) -> str:
        return self.function.partition(":")[2]

    def load(self) -> Any:
        """Import the stage, and return it."""
        return resolve_name(f"llmmt.{self.function}")


_SET_TABLE, _SCORE_TABLE = "llmmt.stages.data.sets:set_table", "llmmt.report.scores:score_table"

# fmt: off
_TABLE = (
    StageEntry("run", "recipe.run:run", "run a recipe's stages and compare its systems"),
    StageEntry("status", "recipe.status:status", "show a run's steps, loss, speed and time left"),
    StageEntry("init", "recipe.starter:init", "write a starter recipe for your corpus and model"),
    StageEntry("doctor", "stages.doctor.stage:doctor", "check this machine, and the fast paths on it"),
    StageEntry("data cat", "stages.data.cat:cat", "print a corpus as source, tab, target", None),
    StageEntry("data list", "stages.data.sets:list_sets", "list the public data sets", _SET_TABLE),
    StageEntry("data fetch", "stages.data.sets:fetch", "download public data sets", _SET_TABLE),
    StageEntry("data gather", "stages.data.gather:gather", "join and sample corpora into one file"),
    StageEntry("data exclude", "stages.data.exclude:exclude", "remove the pairs that overlap held-out sets"),
    StageEntry("data side", "stages.data.side:side", "write one side of a corpus as monolingual text"),
    StageEntry("filter", "stages.data.filter:filter", "keep the pairs whose sides are alike in meaning", distributed=True),
    StageEntry("scratch", "stages.llm.scratch:scratch", "make a small untrained model for a corpus"),
    StageEntry("extend", "stages.llm.extend:extend", "add a corpus's tokens to a model's vocabulary"),
    StageEntry("pack", "stages.data.pack:pack", "turn pairs into rows of tokens for pretraining"),
    StageEntry("pack-text", "stages.data.pack:pack_text", "turn monolingual text into rows, for replay"),
    StageEntry("plan", "stages.llm.plan:plan", "see whether a training job fits, and how long it takes"),
    StageEntry("pretrain", "stages.llm.pretrain:pretrain", "continue a model's pretraining on packed rows", distributed=True),
    StageEntry("sft", "stages.llm.sft.stage:sft", "fine-tune a model to translate", distributed=True),
    StageEntry("align", "stages.llm.align.stage:align", "optimise a translator for a quality reward", distributed=True),
    StageEntry("translate", "stages.translate.stage:translate", "translate a file or standard input, by line", None),
    StageEntry("synthesize", "stages.data.synthesize.stage:synthesize", "turn monolingual text into pairs with a translator"),
    StageEntry("score", "stages.score:score", "score translations, and test them against a baseline", _SCORE_TABLE),
    StageEntry("evaluate", "stages.evaluate.stage:evaluate", "compare systems on a suite, and write the report"),
    StageEntry("nmt vocabulary", "stages.nmt.vocabulary:nmt_vocabulary", "learn a Transformer's joint vocabulary"),
    StageEntry("nmt pretrain", "stages.nmt.pretrain:nmt_pretrain", "pretrain a Transformer on real or artificial rows", distributed=True),
    StageEntry("nmt train", "stages.nmt.train:nmt_train", "train a Transformer to translate", distributed=True),
    StageEntry("nmt import", "stages.nmt.import_fairseq:nmt_import", "convert a fairseq checkpoint, such as JParaCrawl's"),
    StageEntry("export", "stages.export:export", "write a merged Hugging Face or CTranslate2 model"),
)
# fmt: on

STAGES = {entry.name: entry for entry in _TABLE}
COMMANDS = {entry.command: entry for entry in _TABLE}
