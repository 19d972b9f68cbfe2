"""The seams of the source: who may ask what, and what it takes to add a kind of input."""

import ast
import re
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_exact

import fastpca
from fastpca._core.schedule import Schedule, add, in_turn
from fastpca._tables import open as registry
from fastpca._tables.base import Table

SOURCE = Path(__file__).parents[1] / "src" / "fastpca"


def files_that_read(*attributes):
    return {
        path.relative_to(SOURCE).as_posix()
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and any(ast.unparse(node).endswith(a) for a in attributes)
    }


def test_only_tables_and_operators_know_how_rows_are_held():
    askers = files_that_read("table.kind", ".is_chunked", ".cluster", "table.device", ".n_stored")
    above = {name for name in askers if not name.startswith(("_tables/", "_operators/"))}
    # Kernel matrices are operators too. These files pick the one for each kind, and run a device's.
    assert above == {"_methods/kernel/kinds.py", "_methods/kernel/device.py"}


def test_only_the_schedule_hands_work_to_threads():
    assert files_that_read("threads.run") == {"_core/schedule.py"}


BLAS_NAMES = {"dot", "vdot", "vecdot", "inner", "tensordot", "cov", "corrcoef", "polyfit", "matvec"}
GUARDS = ("native_in", "arithmetic", "blas_threads.")


def uses_blas(node):
    if isinstance(node, ast.BinOp | ast.AugAssign):
        return isinstance(node.op, ast.MatMult)
    if isinstance(node, ast.ImportFrom):
        return "linalg" in ast.unparse(node)
    if not isinstance(node, ast.Call):
        return False
    *owners, name = ast.unparse(node.func).split(".")
    keywords = {keyword.arg for keyword in node.keywords}
    if owners[-1:] == ["linalg"]:  # A norm along an axis is a plain sum.
        return name not in ("LinAlgError", "diagonal") and not (
            name == "norm" and "axis" in keywords
        )
    if name == "einsum":
        return "optimize" in keywords
    return bool(owners) and (name in BLAS_NAMES or (owners, name) == (["np"], "matmul"))


def unguarded_uses(node, function=None):
    if isinstance(node, ast.FunctionDef):
        if any(ast.unparse(decorator).startswith(GUARDS) for decorator in node.decorator_list):
            return
        function = node.name
    if uses_blas(node):
        yield function
    for child in ast.iter_child_nodes(node):
        yield from unguarded_uses(child, function)


def test_numpys_blas_is_only_used_under_our_limit():
    """Elsewhere it can stall on too many threads, or hang at a fork. Use `blas_threads.serial`."""
    found = {
        (path.relative_to(SOURCE).as_posix(), function)
        for path in SOURCE.rglob("*.py")
        if path.name not in ("device.py", "fused.py")
        for function in unguarded_uses(ast.parse(path.read_text("utf-8")))
    }
    assert found == {
        # These are only called by functions that hold the limit, or with a device's arrays.
        ("_methods/kernel/routines.py", "sum_of_terms"),
        ("_methods/robust/mcd.py", "concentrate"),
        ("_methods/sparse/routines.py", "_less_the_others"),
        ("_methods/stream/warm_start.py", "_next_at_most"),
    }


class Columns(dict):
    """A toy kind of input, which neither NumPy nor scikit-learn can read."""


class ColumnsTable(Table):
    """All that a new kind of input has to write."""

    def __init__(self, columns):
        self.values, self.column_labels = list(columns.values()), list(columns)
        self.shape = (len(self.values[0]), len(columns))

    def convert(self, rows, columns, dtype):
        chosen = np.arange(self.shape[1])[columns]
        return np.array([self.values[j][rows] for j in chosen], dtype).T


@pytest.fixture
def columns(monkeypatch, rng):
    kinds = [lambda X: ColumnsTable(X) if isinstance(X, Columns) else None, *registry.KINDS]
    monkeypatch.setattr(registry, "KINDS", kinds)
    return Columns(zip("abcde", rng.normal(3, [[5], [4], [3], [2], [1]], (5, 80)), strict=True))


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(
    "name",
    [
        "PCA",
        "TruncatedSVD",
        "IncrementalPCA",
        "KernelPCA",
        "ProbabilisticPCA",
        "ResistantPCA",
        "SparsePCA",
    ],
)
def test_a_new_kind_of_input_reaches_every_estimator(name, columns):
    X, make = np.array(list(columns.values())).T, getattr(fastpca, name)
    model = make(2).fit(columns)
    assert_array_equal(model.feature_names_in_, list("abcde"))
    assert_allclose(model.transform(columns), make(2).fit(X).transform(X), atol=1e-6)


def test_a_new_kind_of_input_is_exact_and_names_its_columns(columns):
    assert_exact(model := fastpca.PCA(3).fit(columns), np.array(list(columns.values())).T)
    with pytest.raises(ValueError, match="order"):
        model.transform(Columns(reversed(columns.items())))
    columns["d"][7] = np.inf
    with pytest.raises(ValueError, match="column 'd', at row index 7"):
        model.fit(columns)


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_a_reduce_merges_in_an_order_that_the_threads_do_not_change(n_threads):
    found = in_turn(range(7), 3, n_threads).reduce(str, lambda left, right: f"({left}{right})")
    assert found == "((((03)6)(14))(25))"


def test_helpers_work_under_the_callers_settings():
    both_are_in = threading.Barrier(2)

    def work(block):
        both_are_in.wait(60)
        return np.float32([fastpca.get_config()["working_memory"]])

    with fastpca.config_context(working_memory=7):
        total = Schedule(2, [[0], [1]]).reduce(work, add)
    assert (total.dtype, total.tolist()) == (np.float64, [14])


def test_the_code_points_to_sections_that_exist():
    root = Path(__file__).parents[1]
    headings = re.findall(
        r"^#+ (.*)", (root / "docs/error-bounds.md").read_text("utf-8"), re.MULTILINE
    )
    code = "".join(path.read_text("utf-8") for path in (root / "src").rglob("*.py"))
    cited = set(re.findall(r"error-bounds\.md#([a-z-]+)", code))
    assert set() < cited <= {heading.lower().replace(" ", "-") for heading in headings}
