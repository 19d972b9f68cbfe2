"""Run a program with fastpca's estimators in scikit-learn's place.

usage: python -m fastpca script.py [ARGUMENT ...]
       python -m fastpca -m module [ARGUMENT ...]
"""

import os
import runpy
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import fastpca


def main(arguments: list[str]) -> None:
    is_module = arguments[:1] == ["-m"]
    program = arguments[is_module:]
    if not program or program[0].startswith("-"):
        asked = arguments in (["-h"], ["--help"])
        print(__doc__, file=sys.stdout if asked else sys.stderr)
        sys.exit(0 if asked else 2)
    if not (is_module or os.path.exists(program[0])):
        print(f"fastpca: there is no script {program[0]!r}. For a module, use -m.", file=sys.stderr)
        sys.exit(2)
    fastpca.patch()
    sys.argv = program
    if is_module:
        _run_module(program[0])
        return
    path = os.path.abspath(program[0])
    if os.path.isdir(path) or zipfile.is_zipfile(path):
        runpy.run_path(path, run_name="__main__")
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))  # As Python itself would have.
    _run(compile(Path(path).read_bytes(), path, "exec"), __file__=path)


def _run_module(name: str) -> None:
    spec: Any = find_spec(name)
    if spec is not None and spec.submodule_search_locations is not None:
        spec = find_spec(name := f"{name}.__main__")
    if spec is None:
        sys.exit(f"fastpca: there is no module {name!r}.")
    sys.argv[0], code = spec.origin, spec.loader.get_code(spec.name)
    _run(code, __file__=spec.origin, __spec__=spec, __loader__=spec.loader, __package__=spec.parent)


def _run(code: CodeType, **names: object) -> None:
    """Unlike runpy's, this `__main__` outlasts the code, for its threads and exit hooks."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(names)
    exec(code, vars(module))


if __name__ == "__main__":
    main(sys.argv[1:])
