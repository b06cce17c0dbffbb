"""The `__main__.py` of a private copy (`copies.py`): it runs a module from there.

python COPY [--installed] MODULE [ARGS]

With --installed the installed ctxsnip comes first, and the copy stands in only when that has gone or does not load.
"""

import sys
from importlib import import_module


def main() -> object:
    if sys.argv[1] == "--installed":
        del sys.argv[1]
        copy = sys.path.pop(0)
        try:
            import_module(sys.argv[1])
        except Exception:
            for name in [name for name in sys.modules if name.partition(".")[0] == "ctxsnip"]:
                del sys.modules[name]
            sys.path.insert(0, copy)
    return import_module(sys.argv.pop(1)).main()


if __name__ == "__main__":
    sys.exit(main())  # type: ignore[arg-type]
