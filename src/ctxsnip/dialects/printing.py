"""A smolagents CodeAgent may keep a person's answer in a variable, and print it steps later. This follows it there.

The code is only parsed, never run.
"""

import ast
import re
from collections.abc import Callable, Iterator
from itertools import count, islice

# Any other function, such as a tool, gives something else than it was given.
_SHOWING = ("print", "str", "repr")
# The parser would warn of a bad one.
_ESCAPE = re.compile(r"\\.")
# So many answers are expected of one question in a loop.
_IN_A_LOOP = 4
_Statement = ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For


class Answers:
    """The answers that no step has printed yet. `asks` says whether a function of that name returns one."""

    def __init__(self, asks: Callable[[str], bool]) -> None:
        self._asks, self._numbers = asks, count()
        # By each variable that may hold any, their numbers.
        self.unprinted: dict[str, set[int]] = {}
        # A variable that was made from another may not hold its answer. Once such a one is printed, the answer is
        # followed no further, and is awaited only from the variable that got it first.
        self._first: set[tuple[str, int]] = set()
        self._maybe_printed: set[int] = set()

    def follow(self, calls: str, *, failed: bool) -> bool:
        """Take the next step's written calls, and say whether it prints one. If it `failed`, not all of it ran."""
        printed: set[tuple[str, int]] = set()
        for statement, top in _statements(calls):
            given = statement.iter if isinstance(statement, ast.For) else statement
            carried = {name: held for name in _carried(given) if (held := self.unprinted.get(name))}
            if isinstance(statement, ast.Expr) and _called(statement.value) in (*_SHOWING, None):
                # It may show only a part of a variable, so one that holds several answers counts as often.
                printed.update((name, min(held)) for name, held in carried.items())
                continue
            asked = self._asked(given, top if top is not statement else given)
            held = asked.union(*carried.values()) - self._maybe_printed
            for each in _changed(statement):
                replaced = statement is top and not failed and isinstance(each.ctx, ast.Store)
                stays = not replaced or isinstance(statement, ast.AugAssign) or each.id in carried
                self.unprinted[each.id] = held | self.unprinted.get(each.id, set()) if stays else held
                self._first.update((each.id, number) for number in asked)
        if not failed:
            self._first -= printed
            self._maybe_printed.update(number for _, number in printed)
        awaited = {
            name: {number for number in held if number not in self._maybe_printed or (name, number) in self._first}
            for name, held in self.unprinted.items()
        }
        self.unprinted = {name: held for name, held in awaited.items() if held}
        return bool(printed)

    def _asked(self, value: ast.AST, around: ast.AST) -> set[int]:
        """Number the answers that working out this value asks for."""
        asks = sum(self._asks(name) for node in ast.walk(value) if (name := _called(node)))
        if asks and any(isinstance(node, ast.For | ast.While | ast.comprehension) for node in ast.walk(around)):
            asks *= _IN_A_LOOP
        return set(islice(self._numbers, asks))


def _statements(calls: str) -> list[tuple[_Statement, ast.stmt]]:
    """Return those that show or change a variable, each with the outermost branch or loop around it, or itself."""
    try:
        code = ast.parse(_ESCAPE.sub("_", ast.literal_eval(calls)[0]["function"]["arguments"]))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        return []
    found = [(each, top) for top in code.body for each in ast.walk(top) if isinstance(each, _Statement)]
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
        elif _called(node) in (*_SHOWING, "", None) and not isinstance(node, ast.Compare):
            nodes += ast.iter_child_nodes(node)
