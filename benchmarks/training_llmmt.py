"""llmmt's command line, timed as the peers are. benchmarks/training.py starts it."""

import json
import os
import sys
from itertools import count
from pathlib import Path
from typing import Any

from timing import do_without_onednn, record_update

from llmmt.cli.main import main as run_llmmt
from llmmt.runtime.distributed import process_group
from llmmt.train.batches import Update
from llmmt.train.planning.plan import Plan
from llmmt.train.worker import UpdateResult, Worker


def main() -> None:
    job, plans, numbers = json.loads(sys.argv[-1]), [], count(1)
    start, learn = Worker.__init__, Worker.learn

    def start_and_keep_plan(worker: Worker, *arguments: Any, **named: Any) -> None:
        plans.extend(x for x in (*arguments, *named.values()) if isinstance(x, Plan))
        start(worker, *arguments, **named)

    def learn_and_record(worker: Worker, update: Update, learning_rate: float) -> UpdateResult:
        result = learn(worker, update, learning_rate)
        off = [f"{name} OFF: {why}" for name, why in worker.short_cuts.items() if why != "on"]
        plan = {"plan": "; ".join([plans[-1].summary, *off]), "planned": plans[-1].peak}
        record_update(Path(job["record"]), update.tokens, **plan)
        if next(numbers) == job["updates"] and not job["saves"]:
            process_group().gather(None)  # every rank has finished its part
            os._exit(0)  # as the peers do, it leaves out the dev loss and the saving
        return result

    Worker.__init__, Worker.learn = start_and_keep_plan, learn_and_record
    if not job["onednn"]:
        do_without_onednn()
    run_llmmt(job["words"])


if __name__ == "__main__":
    main()
