"""From a recipe file and overrides to a `Recipe` in which every system is spelt out."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from llmmt.corpus.languages import Langs
from llmmt.recipe.order import in_dependency_order
from llmmt.recipe.schema import Recipe, System
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.files import shipped_folder
from llmmt.runtime.yaml_files import parse_yaml, read_yaml

Tree = dict[str, Any]
_MOST_SYSTEMS = 1000
_DROPPED = (False, "no", "off")


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder("configs/recipes").glob("*.yaml"))}


def read_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    tree = _read_tree(name, Path(), ())
    for override in overrides:
        key, is_assignment, text = override.partition("=")
        if not is_assignment or not key:
            raise LlmmtError(f"Write the override {override!r} as key=value, as in sft.epochs=3.")
        value = parse_yaml(text, override)
        section, _, entry = key.partition(".")
        if section == "systems" and value in _DROPPED and "." not in entry:
            systems = _mapping(tree.get("systems"), "systems")
            if entry not in systems:
                hint = suggestion(entry, systems)
                raise LlmmtError(f"{override}: there is no such system to drop. {hint}")
        tree = _with(tree, key, value)
    known = [*Recipe.model_fields, *System.model_fields]
    if unknown := [key for key in tree if key not in known]:
        raise LlmmtError(f"{name}: unknown setting {unknown[0]!r}. {suggestion(unknown[0], known)}")
    defaults = {key: tree.pop(key) for key in System.model_fields if key in tree}
    try:
        systems = _systems(defaults, _mapping(tree.pop("systems", None), "systems"))
        recipe = Recipe.parse(_with_test_langs(tree) | {"systems": systems})
        in_dependency_order(systems)
    except LlmmtError as error:
        raise LlmmtError(f"{name}: {error}") from None
    if recipe.baseline not in (None, *recipe.systems):
        hint = suggestion(str(recipe.baseline), recipe.systems)
        raise LlmmtError(f"{name}: the baseline {recipe.baseline!r} is no system. {hint}")
    return recipe


def _read_tree(name: str, folder: Path, above: tuple[Path, ...]) -> Tree:
    shipped, path = shipped_recipes(), (folder / name).resolve()
    if not path.is_file():
        if name not in shipped:
            raise LlmmtError(f"{name} is no file or shipped recipe. {suggestion(name, shipped)}")
        path = shipped[name]
    if path in above:
        raise LlmmtError(f"{path} extends itself. Remove its `extends`.")
    tree = _mapping(read_yaml(path), str(path))
    parent = tree.pop("extends", None)
    return _extended(_read_tree(str(parent), path.parent, (*above, path)), tree) if parent else tree


def _extended(parent: Tree, changes: Tree) -> Tree:
    """A system that both recipes name keeps the settings that `changes` leaves alone."""
    tree = _merged(parent, changes)
    earlier, later = parent.get("systems"), changes.get("systems")
    if isinstance(earlier, dict) and isinstance(later, dict):
        for name, system in later.items():
            if isinstance(earlier.get(name), dict) and isinstance(system, dict | None):
                tree["systems"][name] = _merged(earlier[name], system or {})
    return tree


def _mapping(value: Any, place: str) -> Tree:
    if not isinstance(value, dict) or not value:
        raise LlmmtError(f"{place} must be a mapping of names to settings.")
    return dict(value)


def _merged(base: Tree, changes: Tree) -> Tree:
    """A section's settings are replaced one by one; `tests`, being one list of sets, as a whole."""
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = base[key] | value if is_section and key != "tests" else value
    return merged


def _with(tree: Any, dotted: str, value: Any) -> Tree:
    key, _, rest = dotted.partition(".")
    tree = tree if isinstance(tree, dict) else {}
    return tree | {key: _with(tree.get(key), rest, value) if rest else value}


def _with_test_langs(tree: Tree) -> Tree:
    """A test set given as bare files is in the recipe's languages, and serves both ways."""
    try:
        langs = Langs.parse(str(tree.get("langs")))
    except ValueError as error:
        raise LlmmtError(f"langs: {error}") from None
    both = f"{langs},{langs.reversed}"

    def completed(name: str, spec: Any) -> Any:
        fields = spec if isinstance(spec, dict) else {"corpus": spec}
        is_public = re.fullmatch(r"[\w-]+", str(fields.get("corpus")))
        return fields if is_public or ":" in name else {"langs": both} | fields

    if not isinstance(tests := tree.get("tests"), dict):
        return tree
    return tree | {
        "tests": {n: completed(n, spec) for n, spec in tests.items() if spec is not None}
    }


def _systems(defaults: Tree, entries: Tree) -> dict[str, System]:
    systems: dict[str, System] = {}
    for entry, changes in entries.items():
        if changes in _DROPPED:
            continue
        if not isinstance(changes, dict | None):
            raise LlmmtError(f"systems.{entry} must be a mapping of settings, or false to drop it.")
        for name, tree in _grid(entry, defaults, dict(changes or {})):
            if not re.fullmatch(r"\w[\w.+-]*", name):
                raise LlmmtError(f"{name!r} cannot name a system. Use letters, digits and . + - _")
            if name in systems or len(systems) == _MOST_SYSTEMS:
                raise LlmmtError(
                    f"{name} is named twice, or there are over {_MOST_SYSTEMS} systems."
                )
            try:
                systems[name] = System.parse(tree)
            except LlmmtError as error:
                raise LlmmtError(f"system {name}: {error}") from None
    return systems


def _grid(name: str, defaults: Tree, changes: Tree) -> Iterator[tuple[str, Tree]]:
    """An axis is a setting with a list of values, or any name with a mapping of named changes."""
    grid = _mapping(changes.pop("grid"), f"systems.{name}.grid") if "grid" in changes else {}
    axes = []
    for key, values in grid.items():
        if isinstance(values, list) and values:
            axes.append([(_label(value), _with({}, key, value)) for value in values])
        else:
            named = _mapping(values, f"systems.{name}.grid.{key}")
            axes.append([(label, tree or {}) for label, tree in named.items()])
    for point in product(*axes):
        tree = _merged(defaults, changes)
        for label, change in point:
            if not isinstance(change, dict):
                raise LlmmtError(f"systems.{name}.grid: {label} must be a mapping of settings.")
            tree = _merged(tree, change)
        yield "-".join([name, *(label for label, _ in point)]), tree


def _label(value: Any) -> str:
    words = "+".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"[^\w.+-]+", "+", words) or "none"
