"""The ranks that filter one corpus together. They need no shared disk but for the corpus."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from llmmt.metrics.similarity import Cosines
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.ranks import Ranks

T = TypeVar("T")
# A slow rank may be waited for for hours. A dead one closes its connection, which shows at once.
_PATIENCE = timedelta(days=7)


class Team:
    """With one rank nothing is exchanged, and torch is not imported."""

    def __init__(self) -> None:
        self.ranks = Ranks.from_environment()

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.ranks.count == 1:
            yield
            return
        from torch import distributed

        rank, count = self.ranks.rank, self.ranks.count
        try:
            distributed.init_process_group("gloo", rank=rank, world_size=count, timeout=_PATIENCE)
        except ValueError as error:
            raise LlmmtError(f"The ranks cannot find each other. {error}") from None
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def announce(self, value: T) -> T:
        """On the main rank: hand `value` to the others, which `listen` for it."""
        if self.ranks.count > 1:
            _broadcast(value)
        return value

    def listen(self) -> Any:
        return _broadcast(None)

    def add_up(self, values: Cosines) -> None:
        """Replace each rank's `values` with the sum over all ranks."""
        if self.ranks.count > 1:
            import torch

            with _noticing_loss():
                torch.distributed.all_reduce(torch.from_numpy(values))


def _broadcast(value: Any) -> Any:
    from torch import distributed

    box = [value]
    with _noticing_loss():
        distributed.broadcast_object_list(box)
    return box[0]


@contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        raise LlmmtError(
            "Another rank has stopped; its own message says why. Finished shards are kept."
        ) from None
