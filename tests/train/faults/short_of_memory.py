"""Pretraining with a last rank that runs out of memory in update 4, unless it takes single rows."""

import os
import sys

import torch

from llmmt.cli.main import run_command
from llmmt.runtime.restart import allow_restarts
from llmmt.train.schedule import Schedule
from llmmt.train.worker import Worker

learn, learning_rate = Worker.learn, Schedule.learning_rate
steps = []


def learn_or_fail(worker, *arguments, **named):
    is_last = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1
    if is_last and steps[-1:] == [3] and worker.share.micro_batch > 1:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    return learn(worker, *arguments, **named)


if __name__ == "__main__":
    Worker.learn = learn_or_fail
    Schedule.learning_rate = lambda schedule, step: (
        steps.append(step) or learning_rate(schedule, step)
    )
    allow_restarts()
    run_command("pretrain", sys.argv[1:])
