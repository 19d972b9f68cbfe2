"""Run other libraries' tests with and without the patch, and fail on any unlisted difference.

usage: python ci/compare_clients.py FOLDER, which holds each library's unpacked sources
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

CI = Path(__file__).resolve().parent
NO_SETTINGS = ["-c", os.devnull, "--rootdir", "."]
SCANPY_DOWNLOADS = (
    "pca_sparse or pca_reproducible or pca_chunked or pca_n_pcs or pca_layer"
    " or covariance_eigh_impls or sparse_dask_input_errors"
)
SKLEARN_USERS = ("manifold.tests.test_isomap", "neighbors.tests.test_nca", "tests.test_pipeline")

# For each folder, the arguments of pytest.
SUITES = {
    "scanpy": ["tests/test_pca.py", "-k", f"not ({SCANPY_DOWNLOADS})"],
    # Its test_pca expects the signs of scikit-learn before 1.5, and so fails without the patch too.
    "mne": [*NO_SETTINGS, "--noconftest", "mne/preprocessing/tests/test_infomax.py"],
    "yellowbrick": [
        *NO_SETTINGS,
        "tests/test_features/test_pca.py",
        "tests/test_features/test_projection.py",
    ],
    # Its other file of PCA tests needs R, and a module that the sources leave out.
    "prince": [*NO_SETTINGS, "tests/test_pca_inverse.py"],
    "scikit-learn": [*NO_SETTINGS, "--pyargs", *(f"sklearn.{name}" for name in SKLEARN_USERS)],
    "our-cases": [*NO_SETTINGS, str(CI / "client_cases.py")],
}

WORDING = ("matches the wording of the error for too many components", "Regex.*is out of range")
# Only these tests may pass without the patch and fail with it: for this reason, and with this in
# the error. Each must occur.
DIFFERENCES = {"test_pca_shapes": WORDING, "test_scale_true_3d_exception": WORDING}


def outcomes_of(folder, *, is_patched):
    path, patch = folder / "outcomes.json", ["-m", "fastpca"] * is_patched
    command = [sys.executable, *patch, "-m", "pytest", "-p", "client_outcomes"]
    command += [f"--outcomes={path}", "--tb=short", *SUITES[folder.name]]
    environment = os.environ | {"PYTHONPATH": str(CI)}
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if run.returncode > 1:  # 1 means that tests ran, and some failed.
        sys.exit(run.stdout + run.stderr)
    return json.loads(path.read_text())


def difference(plain, patched):
    """What went wrong only under the patch, in a test that passes without it."""
    if patched["status"] != "passed":
        return patched["error"]
    for name, expected in plain["answers"].items():
        gap = abs(np.subtract(patched["answers"][name], expected)).max()
        if not gap <= 1e-8 * np.abs(expected).max():
            return f"The {name} differ by {gap:.2g}."
    return None


def compare(folder):
    """Print a line of counts. Return what is wrong, and the listed differences that occurred."""
    if folder.name == "yellowbrick":
        # Its stored pictures come from an old Matplotlib, so draw them again, without the patch.
        outcomes_of(folder, is_patched=False)
        tests = folder / "tests"
        shutil.copytree(tests / "actual_images", tests / "baseline_images", dirs_exist_ok=True)
    plain, patched = (outcomes_of(folder, is_patched=flag) for flag in (False, True))
    passing = [test for test, outcome in plain.items() if outcome["status"] == "passed"]
    faults, listed = [], []
    for test in passing:
        if (error := difference(plain[test], patched[test])) is None:
            continue
        reason, pattern = DIFFERENCES.get(name := test.rpartition("::")[2], (None, None))
        if reason and re.search(pattern, error, re.DOTALL):
            listed.append(name)
        else:
            faults.append(f"{folder.name}: {test} fails only under the patch.\n{error}")
    n_fitting = sum(patched[test]["fits"] > 0 for test in passing)
    n_failing = sum(outcome["status"] == "failed" for outcome in plain.values())
    counts = len(passing), n_failing, n_fitting, len(listed), len(faults)
    print(f"{folder.name:<14}", *(f"{count:>14}" for count in counts), flush=True)
    if not n_fitting:
        faults.append(f"{folder.name}: no passing test reached fastpca.")
    return faults, listed


def main(sources):
    titles = "pass unpatched", "fail unpatched", "reach fastpca", "differ, listed", "differ, new"
    print(" " * 14, *(f"{title:>14}" for title in titles))
    faults, listed = [], []
    for name in SUITES:
        (folder := sources / name).mkdir(exist_ok=True)
        new_faults, new_listed = compare(folder)
        faults += new_faults
        listed += new_listed
    for name, (reason, _) in DIFFERENCES.items():
        if name in listed:
            print(f"{name}: {reason}")
        else:
            faults.append(f"{name} no longer differs. Take it off the list.")
    sys.exit("\n\n".join(faults) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
