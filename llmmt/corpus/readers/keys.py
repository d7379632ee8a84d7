"""Finding the two keys of a record that hold the sentences, at any depth."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from llmmt.corpus.readers.blocks import ReadOptions
from llmmt.corpus.readers.sides import Column, as_option, choose_sides, columns_hint
from llmmt.corpus.readers.titles import Candidates, direction_columns, find_titles
from llmmt.runtime.errors import LlmmtError

KeyPath = tuple[str, ...]
"""The keys that lead from the top of a record to a value."""
ANY_KEY = "*"
_MOST_SHOWN = 12


def choose_keys(
    samples: Mapping[KeyPath, Sequence[str]], reading: ReadOptions, path: Path
) -> list[KeyPath]:
    """The paths of the source and the target, then of any labels of each record's languages.

    `samples` has the first values of every path.
    """
    paths = list(samples)
    columns = [Column(".".join(keys), samples[keys], reading.langs) for keys in paths]
    readings = list(_readings(paths, reading))
    if not readings:
        source, target = reading.columns or reading.langs
        names = ", ".join(column.name for column in columns[:_MOST_SHOWN]) or "no keys"
        raise LlmmtError(
            f"{path}: {source!r} and {target!r} are not both there (it has {names}). "
            f"{columns_hint(columns)}"
        )
    of_text = [x for x in readings if all(any(not columns[n].is_metadata for n in s) for s in x)]
    first, *rivals = of_text or readings[:1]
    asked = [str(column).casefold() for column in reading.columns or ()]
    is_exact = [columns[side[0]].name.casefold() for side in first] == asked
    if rivals and not is_exact:
        raise LlmmtError(f"{path}: {_competition([first, *rivals], paths)}")
    if reading.columns and len(first.sources + first.targets) == 2:
        sides = first.sources[0], first.targets[0]
    else:
        sides = choose_sides(columns, first, str(path))
    keys = [paths[index] for index in sides]
    near = [x for x in paths if x[:-1] == common_prefix(keys)]
    labels = direction_columns([x[-1] for x in near], [x[-1] for x in keys], reading.langs)
    return keys + [near[index] for index in labels]


def common_prefix(paths: Sequence[KeyPath]) -> KeyPath:
    """The path of the innermost object that holds all of `paths`."""
    prefix = paths[0][:-1]
    while any(path[: len(prefix)] != prefix or path == prefix for path in paths):
        prefix = prefix[:-1]
    return prefix


def _readings(paths: Sequence[KeyPath], reading: ReadOptions) -> Iterator[Candidates]:
    """Each way to find both sides. That of whole paths in --columns comes first."""
    asked = [str(column).casefold() for column in reading.columns or ()]

    def named(names: Mapping[int, str]) -> Candidates | None:
        found = [[n for n, name in names.items() if name.strip().casefold() == x] for x in asked]
        return Candidates(*found) if all(found) and found[0] != found[1] else None

    if asked:
        whole = named(dict(enumerate(map(".".join, paths))))
        if numbered := whole or named({n: str(n + 1) for n in range(len(paths))}):
            yield numbered
    objects: dict[KeyPath, dict[int, str]] = defaultdict(dict)
    for index, keys in enumerate(paths):
        objects[keys[:-1]][index] = keys[-1]
    for names in objects.values():
        if asked:
            found = named(names)
        elif found := find_titles(list(names.values()), reading.langs):
            indices = list(names)
            found = Candidates(*([indices[n] for n in side] for side in found))
        if found:
            yield found


def _competition(readings: Sequence[Candidates], paths: Sequence[KeyPath]) -> str:
    choices = [[paths[side[0]] for side in reading] for reading in readings]
    options = [as_option(*map(".".join, choice)) for choice in choices[:_MOST_SHOWN]]
    message = f"the sentences could be in several places. Choose {' or '.join(options)}."
    if len({len(choice[0]) for choice in choices}) > 1:
        return message
    patterns = (
        ".".join(keys[0] if len(set(keys)) == 1 else ANY_KEY for keys in zip(*side, strict=True))
        for side in zip(*choices, strict=True)
    )
    return f"{message} To read all of them, give {as_option(*patterns)}."
