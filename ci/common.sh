# Sourced by the other scripts: go to the repository's root, and define the set-up they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
unset PYTHONDONTWRITEBYTECODE

# use_venv [DIRECTORY]: create the environment if it is missing, and put it first on PATH.
use_venv() {
    local venv=${1:-${FASTPCA_VENV:-$PWD/.venv}}
    [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
    export PATH="$venv/bin:$PATH"
}

# pip_install PIP_ARGUMENTS...: few of the modules are ever imported, so compile them as they are.
pip_install() {
    python -m pip install --quiet --no-compile "$@"
}

# install_checkout [EXTRAS]: build and install the checkout. Later builds reuse the objects.
install_checkout() {
    echo "Building fastpca..." >&2
    pip_install meson-python ninja cython numpy scipy
    pip_install --no-build-isolation ".${1:+[$1]}" \
        --config-settings=build-dir="$(python -c 'import sys; print(sys.prefix)')/build"
}

# new_scratch: set $scratch to a directory that goes when the script ends.
new_scratch() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}

# new_benchmark_venv: one with asv and all that fastpca needs, but without fastpca.
new_benchmark_venv() {
    new_scratch
    use_venv "$scratch/venv"
    pip_install asv meson-python ninja cython numpy scipy scikit-learn
    (cd benchmarks && asv machine --yes >/dev/null)
}

# install_commit COMMIT DIRECTORY [PIP_ARGUMENTS...]
install_commit() {
    local commit
    commit=$(git rev-parse --verify "$1^{commit}")
    echo "Building $1..." >&2
    pip_install --no-build-isolation --no-deps --target "$2" "git+file://$PWD@$commit" "${@:3}"
}
