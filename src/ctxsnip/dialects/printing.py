"""A smolagents CodeAgent may keep a person's answer in a variable, and print it steps later. This follows it there.

The code is only parsed, never run.
"""

import ast
import re
from collections.abc import Callable, Iterator
from itertools import count

# Any other function, such as a tool, gives something else than it was given.
_SHOWING = ("print", "str", "repr")
# The parser would warn of a bad one.
_ESCAPE = re.compile(r"\\.")
_Statement = ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For


class Answers:
    """The answers that no step has printed yet. `asks` says whether a function of that name returns one."""

    def __init__(self, asks: Callable[[str], bool]) -> None:
        self._asks, self._numbers = asks, count()
        # By each variable that may hold any, their numbers.
        self.unprinted: dict[str, set[int]] = {}

    def follow(self, calls: str, *, failed: bool) -> bool:
        """Take the next step's written calls, and say whether it prints one. If it `failed`, not all of it ran."""
        printed = set[int]()
        for statement, always in _statements(calls):
            given = statement.iter if isinstance(statement, ast.For) else statement
            carried = [self.unprinted[name] for name in _carried(given) if self.unprinted.get(name)]
            if isinstance(statement, ast.Expr) and _called(statement.value) in (*_SHOWING, None):
                # It may show only a part of a variable, so one that holds several answers counts as often.
                printed.update(map(min, carried))
                continue
            held = {next(self._numbers) for node in ast.walk(given) if (name := _called(node)) and self._asks(name)}
            held.update(*carried)
            for each in _changed(statement):
                replaced = always and not failed and isinstance(each.ctx, ast.Store)
                stays = not replaced or isinstance(statement, ast.AugAssign)
                self.unprinted[each.id] = held | self.unprinted.get(each.id, set()) if stays else held
        done = set() if failed else printed
        self.unprinted = {name: left for name, held in self.unprinted.items() if (left := held - done)}
        return bool(printed)


def _statements(calls: str) -> list[tuple[_Statement, bool]]:
    """Return those that show or change a variable, each with whether it stands outside any branch or loop."""
    try:
        code = ast.parse(_ESCAPE.sub("_", ast.literal_eval(calls)[0]["function"]["arguments"]))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        return []
    found = [(each, each is top) for top in code.body for each in ast.walk(top) if isinstance(each, _Statement)]
    return sorted(found, key=lambda pair: (pair[0].lineno, pair[0].col_offset))


def _called(node: ast.AST) -> str | None:
    """Return the name of the function that it calls, or "" for a method."""
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) else None


def _changed(statement: ast.stmt) -> list[ast.Name]:
    """A method that is called for no result, such as `append`, changes what it is called on."""
    match statement:
        case ast.Assign(targets):
            pass
        case (
            ast.AugAssign(target) | ast.AnnAssign(target) | ast.For(target) | ast.Expr(ast.Call(ast.Attribute(target)))
        ):
            targets = [target]
        case _:
            return []
    return [node for each in targets for node in ast.walk(each) if isinstance(node, ast.Name)]


def _carried(root: ast.AST) -> Iterator[str]:
    """Yield the variables whose text may be part of its value."""
    nodes = [root]
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in _SHOWING and isinstance(node.ctx, ast.Load):
            yield node.id
        elif _called(node) in (*_SHOWING, "", None):
            nodes += ast.iter_child_nodes(node)
