"""The order of systems that depend on each other, as a student does on its teacher."""

from collections.abc import Mapping

from llmmt.recipe.schema import System
from llmmt.runtime.errors import LlmmtError, suggestion


def in_dependency_order(systems: Mapping[str, System]) -> list[str]:
    """The names in the recipe's order, except that each system follows those that it needs."""
    ordered: dict[str, None] = {}

    def visit(name: str, path: list[str]) -> None:
        if name in path:
            raise LlmmtError(
                f"system {' needs '.join([*path[path.index(name) :], name])}, so none can be made "
                "first. Set `teacher` and `start_from` under the systems that learn, not at the "
                "top of the recipe, and give each round of back-translation its own system."
            )
        for other in systems[name].needs if name not in ordered else ():
            if other not in systems:
                hint = suggestion(other, systems)
                raise LlmmtError(f"system {name} needs {other!r}, which is no system. {hint}")
            visit(other, [*path, name])
        ordered[name] = None

    for name in systems:
        visit(name, [])
    return list(ordered)
