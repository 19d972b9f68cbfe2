"""Run a program with fastpca's estimators in scikit-learn's place.

usage: python -m fastpca script.py [ARGUMENT ...]
       python -m fastpca -m module [ARGUMENT ...]
"""

import os
import runpy
import sys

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
        runpy.run_module(program[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(program[0]))  # As Python itself would have.
    runpy.run_path(program[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
