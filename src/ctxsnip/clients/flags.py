"""Reading a client's own command line. Nothing after its `--` is a flag."""

from collections.abc import Iterator, Sequence


def split(args: Sequence[str]) -> tuple[list[str], list[str]]:
    end = args.index("--") if "--" in args else len(args)
    return list(args[:end]), list(args[end:])


def given(args: Sequence[str], *names: str) -> str | None:
    """Return the first of these flags that is present."""
    return next((name for arg in split(args)[0] if (name := arg.partition("=")[0]) in names), None)


def values(args: Sequence[str], *names: str) -> list[str]:
    return [value for _, value in _find(args, names)]


def last(args: Sequence[str], *names: str) -> str | None:
    return next(reversed(values(args, *names)), None)


def without(args: Sequence[str], *names: str) -> list[str]:
    taken = {position for span, _ in _find(args, names) for position in span}
    return [arg for position, arg in enumerate(args) if position not in taken]


def _find(args: Sequence[str], names: Sequence[str]) -> Iterator[tuple[range, str]]:
    """Find `--name value`, `--name=value`, and for a short flag also `-nvalue`."""
    options = split(args)[0]
    for position, arg in enumerate(options):
        name, equals, value = arg.partition("=")
        if name in names and equals:
            yield range(position, position + 1), value
        elif arg in names:
            if position + 1 < len(options):
                yield range(position, position + 2), options[position + 1]
        elif arg[:2] in names:
            yield range(position, position + 1), arg[2:]
