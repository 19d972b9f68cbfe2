# Sourced by the other scripts: go to the repository's root, and define the set-up they share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# use_venv [DIRECTORY]: create the environment if it is missing, and put it first on PATH.
use_venv() {
    local venv=${1:-${FASTPCA_VENV:-$PWD/.venv}}
    [ -x "$venv/bin/python" ] || "${PYTHON:-python3}" -m venv "$venv"
    export PATH="$venv/bin:$PATH"
}

# install_checkout [EXTRAS]: build and install the checkout. Later builds reuse the objects.
install_checkout() {
    echo "Building fastpca..." >&2
    python -m pip install --quiet meson-python ninja cython numpy scipy
    python -m pip install --quiet --no-build-isolation ".${1:+[$1]}" \
        --config-settings=build-dir="$(python -c 'import sys; print(sys.prefix)')/build"
}

# new_scratch: set $scratch to a directory that goes when the script ends.
new_scratch() {
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
}
