"""llmmt's command line, timed as the peers are. benchmarks/training.py starts it."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from timing import do_without_onednn, record_update

from llmmt.cli.main import main as run_llmmt
from llmmt.train.log import Log
from llmmt.train.planning.plan import Plan
from llmmt.train.worker import Worker


def main() -> None:
    job, plans = json.loads(sys.argv[-1]), []
    start, log = Worker.__init__, Log.update

    def start_and_keep_plan(worker: Worker, *arguments: Any, **named: Any) -> None:
        plans.extend(x for x in (*arguments, *named.values()) if isinstance(x, Plan))
        start(worker, *arguments, **named)

    def log_and_record(self: Log, step: int, figures: dict[str, float]) -> None:
        log(self, step, figures)
        plan = {"plan": plans[-1].summary, "planned": plans[-1].peak}
        record_update(Path(job["record"]), int(figures["tokens"]), **plan)
        if step == job["updates"] and not job["saves"]:
            os._exit(0)  # as the peers do, it leaves out the dev loss and the saving

    Worker.__init__, Log.update = start_and_keep_plan, log_and_record
    if not job["onednn"]:
        do_without_onednn()
    run_llmmt(job["words"])


if __name__ == "__main__":
    main()
