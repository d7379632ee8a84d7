"""This process's place in a job, as its launcher describes it."""

import os
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    local_rank: int = 0
    launched: bool = False

    @classmethod
    def from_environment(cls) -> Self:
        """Read what `deepspeed` and `torchrun` set, or else what `srun` sets."""
        env = os.environ
        if {"RANK", "WORLD_SIZE", "LOCAL_RANK"} <= env.keys():
            return cls(int(env["RANK"]), int(env["WORLD_SIZE"]), int(env["LOCAL_RANK"]), True)
        # A batch script has SLURM_NTASKS too, but only the tasks of a step are ranks.
        tasks = int(env.get("SLURM_STEP_NUM_TASKS", 1))
        if tasks > 1:
            return cls(int(env["SLURM_PROCID"]), tasks, int(env["SLURM_LOCALID"]), True)
        return cls()

    @property
    def is_main(self) -> bool:
        return self.rank == 0
