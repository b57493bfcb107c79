"""Names modules the same whether they are imported or run as a script."""

import os
import sys

# A script gets this name if its own is taken, as that of `queue.py` is.
SCRIPT = "__fusee_script__"
MAIN = ("__main__", "__mp_main__", SCRIPT)


def module_of_file(path: str) -> tuple[str, str]:
    """The name under which the file would be imported, and the folder it is imported from."""
    folder, file = os.path.split(os.path.abspath(path))
    parts = [os.path.splitext(file)[0]]
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
        folder, package = os.path.split(folder)
        parts.insert(0, package)
    return ".".join(parts).removesuffix(".__init__"), folder


def stable_name(module: str) -> str:
    if module not in MAIN:
        return module
    main = sys.modules.get(module)
    spec, file = getattr(main, "__spec__", None), getattr(main, "__file__", None)
    if spec and spec.name not in MAIN:  # It was run with `python -m`.
        return str(spec.name)
    return module_of_file(file)[0] if file else module


def share_script(module: str) -> None:
    """Makes an import of the running script give that script, and not a second copy of it."""
    if (name := stable_name(module)) not in sys.modules and module in MAIN:
        sys.modules[name] = sys.modules[module]
        package, _, last = name.rpartition(".")
        if package in sys.modules:
            setattr(sys.modules[package], last, sys.modules[module])
