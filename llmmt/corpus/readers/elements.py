"""Streaming XML, with limits that keep a file from costing more than its size suggests."""

from collections.abc import Collection, Iterator
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from llmmt.runtime.errors import LlmmtError

MOST_XML_DEPTH = 100
MOST_ELEMENT_BYTES = 8 << 20
_CHUNK_BYTES = 1 << 18


class _Collector:
    def __init__(self, name: str, tags: Collection[str]) -> None:
        self.name, self.tags = name, tags
        self.finished: list[Element] = []
        self._builder: TreeBuilder | None = None
        self._depth = self._started_at = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > MOST_XML_DEPTH:
            raise LlmmtError(
                f"{self.name} is nested beyond the limit of {MOST_XML_DEPTH} levels. Flatten it."
            )
        tag = tag.rpartition(":")[2]
        if self._builder is None and tag in self.tags:
            self._builder, self._started_at = TreeBuilder(), self._depth
        if self._builder:
            self._builder.start(tag, attributes)

    def text(self, text: str) -> None:
        if self._builder:
            self._builder.data(text)

    def end(self, tag: str) -> None:
        if self._builder:
            element = self._builder.end(tag.rpartition(":")[2])
            if self._depth == self._started_at:
                self.finished.append(element)
                self._builder = None
        self._depth -= 1

    def refuse_entity(self, entity: str, *_: Any) -> None:
        raise LlmmtError(
            f"{self.name} uses the entity &{entity};, and llmmt expands only XML's own. "
            "Write out the text that it stands for."
        )


def read_elements(stream: IO[Any], name: str, tags: Collection[str]) -> Iterator[Element]:
    """Each outermost element that has one of `tags`. Names lose their namespace prefix."""
    collector = _Collector(name, tags)
    parser = expat.ParserCreate()
    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler, parser.EndElementHandler = collector.start, collector.end
    parser.CharacterDataHandler = collector.text
    parser.EntityDeclHandler = parser.SkippedEntityHandler = collector.refuse_entity
    since_last = 0
    while True:
        try:
            chunk = stream.read(_CHUNK_BYTES)
            parser.Parse(chunk, not chunk)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise LlmmtError(
                f"{name} is not well-formed XML: {error}. Mend it there or, if it is not UTF-8, "
                "name its --encoding."
            ) from None
        since_last = 0 if collector.finished else since_last + len(chunk)
        if since_last > MOST_ELEMENT_BYTES:
            raise LlmmtError(
                f"{name}, line {parser.CurrentLineNumber}: no <{'> or <'.join(tags)}> has ended "
                f"within the limit of {MOST_ELEMENT_BYTES >> 20} MB. Check the file's format."
            )
        yield from collector.finished
        collector.finished.clear()
        if not chunk:
            return
