"""The DeepSpeed engine."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from llmmt.runtime.devices import default_device
from llmmt.runtime.distributed import ProcessGroup
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.launch import free_port, put_own_programs_on_path
from llmmt.train.engines.base import Slot, adamw_arguments, allocate_moments, trainable
from llmmt.train.engines.zero_config import complete, offloads
from llmmt.train.settings import TrainSettings


class ZeroEngine:
    def __init__(
        self,
        objective: nn.Module,
        settings: TrainSettings,
        config: dict[str, Any],
        group: ProcessGroup,
    ) -> None:
        put_own_programs_on_path()  # DeepSpeed builds its C++ parts with ninja
        import deepspeed

        if not group.launched:
            _start_group_of_one()
        parameters = list(trainable(objective).values())
        arguments = adamw_arguments(objective, settings)
        if offloads(config):
            optimizer = deepspeed.ops.adam.DeepSpeedCPUAdam(arguments.pop("params"), **arguments)
        else:
            optimizer = torch.optim.AdamW(**arguments, fused=True)
        self.optimizer: torch.optim.Optimizer = optimizer
        self._group, self._state = group, deepspeed.utils
        self._sharded_weights = config["zero_optimization"]["stage"] == 3
        bf16, size = parameters[0].dtype == torch.bfloat16, sum(p.numel() for p in parameters)
        try:
            self._engine, *_ = deepspeed.initialize(
                model=objective,
                optimizer=optimizer,
                config=complete(config, bf16, settings.clip, size),
            )
        except ValueError as error:
            raise LlmmtError(f"DeepSpeed refuses {settings.deepspeed}: {error}") from None
        if parameters[0].is_cpu:
            _unlink_shared_memory(group)
        if not self._sharded_weights:
            # ZeRO-2 links parameters to their moments after the first group's first step, and
            # would miss those of the other groups, which AdamW has not made by then.
            allocate_moments(optimizer)

    def loss(self, batch: dict[str, Tensor]) -> Tensor:
        return self._engine(**batch)

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss * self._group.size)  # DeepSpeed averages over ranks

    def step(self) -> Tensor:
        self._engine.step()
        return torch.as_tensor(self._engine.get_global_grad_norm())

    def read(self, parameter: nn.Parameter, slot: Slot) -> Tensor:
        if slot == "weight":
            return self._state.safe_get_full_fp32_param(parameter)
        return self._state.safe_get_full_optimizer_state(parameter, slot)

    def shard(self, parameter: Any, slot: Slot) -> tuple[int, Tensor]:
        if self._sharded_weights:
            if slot == "weight":
                part = self._state.safe_get_local_fp32_param(parameter)
            else:
                part = self._state.safe_get_local_optimizer_state(parameter, slot)
            start = self._group.rank * part.numel()
            return start, part.detach()[: max(0, parameter.ds_numel - start)]  # less the padding
        if (mapping := parameter._hp_mapping) is None:
            return 0, torch.empty(0)
        part = mapping.get_hp_fragment(None if slot == "weight" else slot)
        return mapping.lp_fragment_address.start, part.detach()

    def write(self, parameter: nn.Parameter, slot: Slot, value: Tensor) -> None:
        state = self._state
        set_weight, set_moment = state.safe_set_full_fp32_param, state.safe_set_full_optimizer_state
        if self._sharded_weights:  # ZeRO-3's setters for whole tensors ignore the padding
            set_weight, set_moment = (
                state.safe_set_local_fp32_param,
                state.safe_set_local_optimizer_state,
            )
            padded = nn.functional.pad(value.flatten(), (0, -value.numel() % self._group.size))
            value = padded.chunk(self._group.size)[self._group.rank]
        set_weight(parameter, value) if slot == "weight" else set_moment(parameter, value, slot)


def _unlink_shared_memory(group: ProcessGroup) -> None:
    """On a CPU, DeepSpeed gives each rank a 69 MB buffer in /dev/shm, and never removes it.

    Once every rank has mapped the buffers they need no names, and go when the processes do.
    """
    group.gather(None)
    address, port = (os.environ.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT"))
    name = f"deepspeed_allreduce_buffer_{os.getuid()}_{address}_{port}_{group.rank}"
    Path("/dev/shm", name).unlink(missing_ok=True)


def _start_group_of_one() -> None:
    """Start a process group of one rank: offloading needs DeepSpeed even with no launcher."""
    os.environ.setdefault("LOCAL_RANK", "0")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if not torch.distributed.is_initialized():
        backend = "nccl" if default_device().type == "cuda" else "gloo"
        address = f"tcp://127.0.0.1:{free_port()}"
        torch.distributed.init_process_group(backend, address, world_size=1, rank=0)
