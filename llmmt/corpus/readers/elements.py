"""Streaming XML with lxml, within limits on memory."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO, Any

from llmmt.corpus.streams import open_bytes, open_text
from llmmt.runtime.errors import LlmmtError

Element = Any
"""One of lxml's. Search it with `{*}tag`, which matches in any namespace."""
MOST_ELEMENT_BYTES = 8 << 20
_CHUNK_BYTES = 1 << 16


def file_elements(path: Path, encoding: str, *tags: str) -> Iterator[Element]:
    # XML names its own encoding, so only an --encoding other than the default overrides it.
    with open_bytes(path) if encoding == "utf-8" else open_text(path, encoding) as stream:
        yield from read_elements(stream, str(path), tags)


def read_elements(stream: IO[Any], name: str, tags: Collection[str]) -> Iterator[Element]:
    """Each element that has one of `tags`. Earlier ones are freed as it goes."""
    from lxml import etree

    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in tags],
        resolve_entities=False,
        remove_comments=True,
        remove_pis=True,
    )
    since_last, is_over = 0, False
    while not is_over:
        try:
            chunk = stream.read(_CHUNK_BYTES)
            parser.feed(chunk) if chunk else parser.close()
            for entry in parser.feed_error_log.filter_from_errors():  # an unknown entity, say
                raise etree.XMLSyntaxError(f"{entry.message}, line {entry.line}", 0, 0, 0)
        except etree.XMLSyntaxError as error:
            raise LlmmtError(
                f"{name} is not well-formed XML, or is beyond a limit: {error.msg}. Mend it "
                "there or, if it is not UTF-8, name its --encoding."
            ) from None
        except UnicodeError:
            raise LlmmtError(f"{name} is not in that encoding. Name its real --encoding.") from None
        since_last, is_over, element = since_last + len(chunk), not chunk, None
        for _, element in parser.read_events():
            for entity in element.iter(etree.Entity):
                raise LlmmtError(
                    f"{name}, line {element.sourceline}: it uses the entity {entity.text}, and "
                    "llmmt expands only XML's own. Write out the text that it stands for."
                )
            yield element
        if element is not None:
            _free_before(element)
            since_last = 0
        if since_last > MOST_ELEMENT_BYTES:
            raise LlmmtError(
                f"{name}: no <{'> or <'.join(tags)}> has ended within the limit of "
                f"{MOST_ELEMENT_BYTES >> 20} MB. Check the file's format."
            )


def _free_before(element: Element) -> None:
    """Drop the finished part of the tree. Its ancestors stay, with their attributes."""
    for parent in element.iterancestors():
        del parent[: parent.index(element)]
        element = parent


def tag_of(element: Element) -> str:
    """Its name without a namespace."""
    return element.tag.rpartition("}")[2]


def language_of(element: Element) -> str:
    return element.get("{http://www.w3.org/XML/1998/namespace}lang") or element.get("lang") or ""
