"""Continuous batching: finished outputs leave the batch, and waiting sentences take their slots."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from llmmt.decode.engine import drafts
from llmmt.decode.engine.steps import SPARE_SLOT, Steps
from llmmt.decode.search import Hypothesis, OnProgress, Request, Search
from llmmt.decode.strategies import Outputs
from llmmt.decode.transfers import PASSES_AHEAD, Download, upload

LIKELY_SHARE = 1 / 3
"""How much of its limit an output is expected to take."""
PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}  # beyond these, matrix products get no faster


def pages_for(request: Request, search: Search, shared: int, share: float = 1.0) -> int:
    """The pages of a request beyond the `shared` ones, if its outputs use `share` of the limit."""
    return len(request.prompt) - shared + search.width * max(1, int(share * request.limit))


@dataclass(eq=False)
class _Sentence:
    index: int
    prompt_pages: list[int]
    unfinished: int


@dataclass(eq=False)
class _Running:
    """One output in the making: a sentence's only one, or one of its samples."""

    sentence: _Sentence
    number: int
    slot: int
    pages: list[int] = field(default_factory=list)


class Scheduler:
    """Runs one call's requests. Pages are taken as tokens are written.

    Sentences are admitted on their likely length. If the pages run out all the same, the newest
    go back to wait, and fewer are admitted from then on.
    """

    def __init__(self, steps: Steps, requests: Sequence[Request], tick: OnProgress) -> None:
        self.steps, self.requests, self.tick = steps, requests, tick
        self.cache, self.strategy, self.search = steps.cache, steps.strategy, steps.strategy.search
        # Longest first, so that the batch ends on short sentences.
        sizes = [(request.limit, len(request.prompt)) for request in requests]
        self.waiting = deque(sorted(range(len(requests)), key=sizes.__getitem__, reverse=True))
        self.free_slots = list(range(len(self.strategy.done) - 1, SPARE_SLOT, -1))
        self.sentences: dict[int, _Sentence] = {}
        """Those that hold pages, by index and in order of admission."""
        self.running: dict[int, _Running] = {}
        """By slot."""
        self.share, self.unpromised = LIKELY_SHARE, len(self.cache.free)
        self.arriving: deque[tuple[list[_Running], Outputs]] = deque()
        self.found: list[list[list[Hypothesis]]] = [[[]] * self.search.slots for _ in requests]

    def run(self) -> list[list[Hypothesis]]:
        ahead = PASSES_AHEAD[self.steps.device.type]
        reports: deque[tuple[list[_Running], Download]] = deque()
        while self.waiting or self.running:
            if admitted := self._admit():
                self._prefill(admitted)
            elif not ahead and (drafted := self._drafts()):
                self._drafted_step(drafted)
            else:
                self._decode_step()
            reports.append((list(self.running.values()), Download(self.strategy.done.clone())))
            if len(reports) > ahead:
                self._retire(*reports.popleft())
            self._collect(leave=2 * ahead)  # any older ones came before the report just read
        self._collect(leave=0)
        return [list(chain(*by_slot)) for by_slot in self.found]

    def _likely_pages(self, index: int) -> int:
        return pages_for(self.requests[index], self.search, len(self.steps.prefix), self.share)

    def _admit(self) -> list[_Sentence]:
        """The waiting sentences that fit, once there are enough to be worth a forward pass."""
        own_tokens: list[int] = []
        tokens, pages, most_tokens = 0, 0, PREFILL_TOKENS[self.steps.device.type]
        for index in self.waiting:
            own = len(self.requests[index].prompt) - len(self.steps.prefix)
            pages += self._likely_pages(index)
            has_slots = (len(own_tokens) + 1) * self.search.slots <= len(self.free_slots)
            has_pages = pages <= self.unpromised and tokens + own <= len(self.cache.free)
            if not (has_slots and has_pages) or tokens >= most_tokens:
                break
            own_tokens.append(own)
            tokens += own
        enough = min(len(self.waiting), len(self.sentences) // 8)
        if len(own_tokens) < enough and tokens < most_tokens:
            return []
        return [
            _Sentence(self.waiting.popleft(), self.cache.take(count), self.search.slots)
            for count in own_tokens
        ]

    def _prefill(self, sentences: list[_Sentence]) -> None:
        slots = []
        for sentence in sentences:
            self.sentences[sentence.index] = sentence
            self.unpromised -= self._likely_pages(sentence.index)
            for number in range(self.search.slots):
                slots.append(self.free_slots.pop())
                self.running[slots[-1]] = _Running(sentence, number, slots[-1])
        requests = [self.requests[sentence.index] for sentence in sentences]
        self.steps.prefill(requests, [sentence.prompt_pages for sentence in sentences], slots)

    def _decode_step(self) -> None:
        rows = self.search.rows
        if rows * len(self.running) > len(self.cache.free):
            self._make_room()
        pages = self.cache.take(rows * len(self.running))
        for first, entry in zip(range(0, len(pages), rows), self.running.values(), strict=True):
            entry.pages += pages[first : first + rows]
        self.steps.decode_step(list(self.running), pages)

    def _drafts(self) -> list[list[int]]:
        """A draft for each running output, or nothing if no draft is worth a try."""
        if self.search.rows > 1 or len(self.running) > drafts.MOST_ROWS:
            return []
        found = []
        for entry in self.running.values():
            written, limit = 1 + len(entry.pages), self.requests[entry.sentence.index].limit
            output = self.strategy.tokens[entry.slot, 0, :written].tolist()
            found.append(drafts.draft(output)[: limit - written - 1])
        has_pages = len(found) + sum(map(len, found)) <= len(self.cache.free)
        return found if any(found) and has_pages else []

    def _drafted_step(self, drafted: list[list[int]]) -> None:
        pages = [self.cache.take(1 + len(draft)) for draft in drafted]
        self.steps.drafted_step(list(self.running), drafted, list(chain(*pages)))
        for entry, own in zip(self.running.values(), pages, strict=True):
            kept = int(self.strategy.written[entry.slot]) - 1 - len(entry.pages)
            entry.pages += own[:kept]
            self.cache.release(own[kept:])

    def _make_room(self) -> None:
        """Send the newest sentences back to wait. The oldest always fits alone."""
        while self.search.rows * len(self.running) > len(self.cache.free):
            newest = next(reversed(self.sentences.values()))
            for entry in [entry for entry in self.running.values() if entry.sentence is newest]:
                self._release(entry)
            self.waiting.appendleft(newest.index)
        self.unpromised += sum(map(self._likely_pages, self.sentences))
        self.share = min(1.0, 1.5 * self.share)
        self.unpromised -= sum(map(self._likely_pages, self.sentences))

    def _retire(self, entries: list[_Running], report: Download) -> None:
        """Free the slots that were done after a pass. Some may have been freed since."""
        done = report.wait()[0].tolist()
        current = (entry for entry in entries if self.running.get(entry.slot) is entry)
        ended = [entry for entry in current if done[entry.slot] or self._is_at_limit(entry)]
        if ended:
            slots = upload([entry.slot for entry in ended], self.steps.device)
            self.arriving.append((ended, self.strategy.outputs(slots)))
            before = len(self.sentences)
            for entry in ended:
                self._release(entry)
            self.tick(before - len(self.sentences))

    def _is_at_limit(self, entry: _Running) -> bool:
        """The host knows this without a report, so even a faulty device cannot make it hang."""
        return 1 + len(entry.pages) // self.search.rows >= self.requests[entry.sentence.index].limit

    def _release(self, entry: _Running) -> None:
        del self.running[entry.slot]
        self.free_slots.append(entry.slot)
        self.cache.release(entry.pages)
        sentence = entry.sentence
        sentence.unfinished -= 1
        if not sentence.unfinished:
            del self.sentences[sentence.index]
            self.cache.release(sentence.prompt_pages)
            self.unpromised += self._likely_pages(sentence.index)

    def _collect(self, leave: int) -> None:
        while len(self.arriving) > leave:
            entries, outputs = self.arriving.popleft()
            for entry, hypotheses in zip(entries, outputs.hypotheses(), strict=True):
                self.found[entry.sentence.index][entry.number] = hypotheses
