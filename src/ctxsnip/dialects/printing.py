"""A smolagents CodeAgent may keep a person's answer in a variable, and print it steps later. This follows it there.

The code is only parsed, never run.
"""

import ast
import re
from collections.abc import Callable, Iterable, Iterator

# Any other function, such as a tool, gives something else than it was given.
_SHOWING = ("print", "str", "repr")
# The parser would warn of a bad one.
_ESCAPE = re.compile(r"\\.")


def first_prints_answer(steps: Iterable[str], asks: Callable[[str], bool]) -> bool:
    """Whether a step prints what a function that `asks` has returned, and none before it did.

    `steps` are its written calls, and then those of each step before it, as far back as they are needed.
    """
    wanted = set[str]()
    for age, calls in enumerate(steps):
        for statement in _statements(calls):
            if isinstance(statement, ast.Expr) and _called(statement.value) in (*_SHOWING, None):
                shown = set(_carried(statement.value))
                wanted = wanted - shown if age else wanted | shown
            elif changed := [each for each in _changed(statement) if each.id in wanted]:
                given = statement.iter if isinstance(statement, ast.For) else statement
                if any(asks(name) for node in ast.walk(given) if (name := _called(node))):
                    return True
                replaced = {each.id for each in changed if isinstance(each.ctx, ast.Store)}
                wanted = wanted - (set() if isinstance(statement, ast.AugAssign) else replaced) | set(_carried(given))
        if not wanted:
            break
    return False


def _statements(calls: str) -> list[ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For]:
    """Return those that show or change a variable, the last first."""
    try:
        nodes = ast.walk(ast.parse(_ESCAPE.sub("_", ast.literal_eval(calls)[0]["function"]["arguments"])))
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
        return []
    found = [
        each for each in nodes if isinstance(each, ast.Expr | ast.Assign | ast.AugAssign | ast.AnnAssign | ast.For)
    ]
    return sorted(found, key=lambda each: (each.lineno, each.col_offset), reverse=True)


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
