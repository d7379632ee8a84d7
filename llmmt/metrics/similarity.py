"""Cosines between the two sides of pairs, stored by content so that none is computed twice."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from numpy.typing import NDArray

from llmmt.corpus.pairs import Pair
from llmmt.models.encoders.folder import EncoderFolder, EncoderPrecision
from llmmt.runtime.devices import default_device
from llmmt.runtime.errors import LlmmtError
from llmmt.runtime.files import cache_folder, replace_file
from llmmt.runtime.fingerprint import fingerprint

if TYPE_CHECKING:
    from llmmt.models.encoders.loading import Encoder

Cosines = NDArray[np.float32]


class Similarity:
    """The encoder is loaded only when a cosine is not in the store."""

    def __init__(self, folder: EncoderFolder, precision: EncoderPrecision) -> None:
        self._folder, self._precision = folder, precision
        identity = f"{fingerprint(folder.files)}|{folder.head}|{precision}"
        self._store = cache_folder(f"cosines/{xxhash.xxh3_128_hexdigest(identity.encode())}")

    def cosines(
        self,
        shard: Sequence[Pair],
        wanted: NDArray[np.bool_] | None = None,
        advance: Callable[[float], object] = lambda pairs: None,
    ) -> Cosines:
        """A cosine for each pair that is `wanted`, and NaN for the others.

        The store is keyed by the whole shard, so that other cleaning rules find it too.
        """
        wanted = np.ones(len(shard), bool) if wanted is None else wanted
        text = "\n".join(chain.from_iterable(shard))
        file = self._store / xxhash.xxh3_128_hexdigest(text.encode())
        known = np.full(len(shard), np.nan, np.float32)
        if file.exists() and file.stat().st_size == known.nbytes:
            known = np.fromfile(file, np.float32)
        missing = wanted & np.isnan(known)
        if missing.any():
            pairs = list(compress(shard, missing))
            known[missing] = self._embed(pairs, lambda share: advance(share * len(shard)))
            replace_file(file, known.tobytes())
        else:
            advance(len(shard))
        return np.where(wanted, known, np.nan)

    @cached_property
    def _encoder(self) -> "Encoder":
        from llmmt.models.encoders.trial import load_checked_encoder

        return load_checked_encoder(self._folder, self._precision, default_device())

    def _embed(self, pairs: Sequence[Pair], advance: Callable[[float], object]) -> Cosines:
        import torch

        encoded = self._encoder.encode(list(chain.from_iterable(pairs)), advance)
        sources, targets = map(encoded.of, zip(*pairs, strict=True))
        cosines = torch.cosine_similarity(sources, targets).clamp(-1, 1).cpu().numpy()
        if not np.isfinite(cosines).all():
            raise LlmmtError(
                f"{self._folder.name} gave a vector that is not a number. "
                "Use --precision fp32, or copy the model again."
            )
        return cosines
