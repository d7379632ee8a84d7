"""An encoder-decoder's passes: several pairs to a row, so that little of it is padding."""

import math
from dataclasses import dataclass

import numpy as np

from llmmt.tokens.seq2seq.datasets import Seq2SeqDataset, Seq2SeqExamples, places_within
from llmmt.tokens.sequences import Ints
from llmmt.train.batches import MicroBatch, Sharding, Update


@dataclass(frozen=True)
class Seq2SeqBatches:
    dataset: Seq2SeqDataset
    allowance: int
    """The tokens on each side that the memory plan allows for one example."""
    row_length: int
    multiple: int = 1
    """Rows are lengthened to a multiple of this, which GPU kernels want."""

    def __len__(self) -> int:
        return len(self.dataset)

    def update(self, indices: Ints, share: Sharding) -> Update:
        examples = self.dataset.examples(indices)
        sources, targets = examples.sources.lengths, examples.targets.lengths
        held = max(sources.sum(), targets.sum()) / self.allowance
        hands = share.ranks * share.passes(max(len(indices), held))
        order = np.argsort(-(sources + targets), kind="stable")
        mine = (order[hand::hands] for hand in range(share.rank, hands, share.ranks))
        passes = (self._batch(examples, chosen) for chosen in mine)
        return Update(passes, int(targets.sum()), int(sources.sum() + targets.sum()))

    def _batch(self, examples: Seq2SeqExamples, chosen: Ints) -> MicroBatch:
        if not len(chosen):  # this rank must still make a pass, with no loss
            nothing = np.zeros(0, np.int64)
            return self._batch(examples, np.array([0])) | {"picks": nothing, "targets": nothing}
        sources, targets = (side.take(chosen, side.starts()) for side in examples[:2])
        rows = self._rows(sources.lengths, targets.lengths)
        inputs = np.roll(targets.ids, 1)
        inputs[targets.starts()] = examples.openers[chosen]
        source, _ = self._lay_out(sources.ids, sources.lengths, np.zeros_like(chosen), rows)
        target, picks = self._lay_out(inputs, targets.lengths, examples.offsets[chosen], rows)
        expected = targets.ids.astype(np.int64)
        return {"source": source, "target": target, "picks": picks, "targets": expected}

    def _rows(self, sources: Ints, targets: Ints) -> Ints:
        """Each pair's row. Pairs come longest first, and both sides of a row must fill evenly."""
        longer = np.maximum(sources, targets)
        each = math.ceil(max(self.row_length, longer.max()) / longer.mean())
        # torch.compile makes a special case, and so a second graph, of a single row.
        count = min(len(longer), max(2, math.ceil(len(longer) / each)))
        shares = np.stack([sources / sources.sum(), targets / targets.sum()])
        loads, rows = np.zeros((2, count)), np.empty(len(longer), np.int64)
        together = math.ceil(count / 4)
        for first in range(0, len(longer), together):
            # The emptiest rows take one pair each: a long source where targets are ahead.
            pairs = first + np.argsort(np.subtract(*shares[:, first : first + together]))
            takers = np.argsort(loads.sum(0))[: len(pairs)]
            rows[pairs] = takers = takers[np.argsort(-np.subtract(*loads[:, takers]))]
            loads[:, takers] += shares[:, pairs]
        return rows

    def _lay_out(self, ids: Ints, lengths: Ints, offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """Planes of ids, positions and pair numbers (0 for padding), and each id's flat place."""
        filled = np.bincount(rows, lengths).astype(np.int64)
        width = math.ceil(max(2, filled.max()) / self.multiple) * self.multiple
        order = np.argsort(rows, kind="stable")
        starts = np.empty(len(rows), np.int64)
        starts[order] = np.cumsum(lengths[order]) - lengths[order]
        starts += rows * width - (np.cumsum(filled) - filled)[rows]
        within = places_within(lengths)
        places = np.repeat(starts, lengths) + within
        planes = np.zeros((3, len(filled) * width), np.int64)
        planes[0, places] = ids
        planes[1, places] = np.repeat(offsets, lengths) + within
        planes[2, places] = np.repeat(np.arange(1, len(rows) + 1), lengths)
        return planes.reshape(3, -1, width), places
