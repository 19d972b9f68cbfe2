"""Gaps that count as the mean, binomial scaling, and PLINK files."""

import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_contract, assert_same_fit, peak_bytes
from scipy import sparse
from sklearn.impute import SimpleImputer

import fastpca
from fastpca import PCA, diagnostics
from fastpca._backends import codes
from fastpca._core.types import FLOAT32, FLOAT64, Layout
from fastpca._models.analysis.reading import Reading
from fastpca._models.analysis.refits import Refits
from fastpca._solvers import solve
from fastpca._solvers.costs import RATES
from fastpca._solvers.plan import Limits, plan
from fastpca._solvers.problem import Attempt


def genotypes(n, d, code=-1, dtype=np.int8):
    rng = np.random.default_rng(n)
    frequencies = rng.uniform(0.1, 0.9, d) + rng.normal(0, 0.08, (4, d)) * np.c_[1:5]
    X = rng.binomial(2, frequencies.clip(0, 1)[np.arange(n) % 4]).astype(dtype)
    X[rng.random((n, d)) < rng.uniform(0, 0.1, (n, 1))] = code
    return X


def imputed(X, code=-1):
    return SimpleImputer(missing_values=code).fit_transform(X.astype(float))


def matrix_of(X, code=-1, *, binomial=False, weights=None):
    """The matrix of the contract, in long double until it is centered."""
    is_seen = ~np.isnan(X) if code != code else code != X
    shares = is_seen * np.c_[np.ones(len(X)) if weights is None else weights]
    A = np.where(is_seen, X, 0).astype(np.longdouble)
    mean = (shares * A).sum(axis=0) / shares.sum(axis=0)
    A -= mean
    A = (A - (shares * A).sum(axis=0) / shares.sum(axis=0)) * is_seen
    if binomial:
        A /= np.sqrt(mean * (1 - mean / 2)).clip(1e-100)
    return A.astype(float) * (1 if weights is None else np.sqrt(weights)[:, None])


def assert_fits(model, A):
    assert_contract(A, model.singular_values_, model.components_)


@pytest.fixture
def written(tmp_path):
    bed_reader = pytest.importorskip("bed_reader")

    def write(X):
        bed_reader.to_bed(path := tmp_path / "cohort.bed", X, {"chromosome": ["1"] * X.shape[1]})
        return bed_reader.open_bed(path)

    return write


@pytest.mark.parametrize("shape", [(300, 21), (41, 700)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("code", "dtype"),
    [
        (-127, "i1"),
        (255, "u1"),
        (9, "i8"),
        (np.nan, "f4"),
        (np.nan, "f8"),
        (-999.9, "f4"),
        (-9.9, "f2"),
    ],
)
def test_gaps_count_as_the_mean(shape, order, code, dtype, backend):
    X = np.asarray(genotypes(*shape, code, dtype), order=order)
    before, A = X.copy(), matrix_of(X, code, binomial=True)
    model = PCA(3, standardize="binomial", missing_values=code)
    scores = model.fit_transform(X)
    assert_fits(model, A)
    for rows in (slice(None), slice(1), slice(None, None, 3)):
        found = model.transform(X[rows])
        assert_allclose(found, A[rows] @ model.components_.T, atol=1e-4 if dtype == "f4" else 1e-11)
    assert_array_equal(scores, model.transform(X))
    assert_array_equal(X, before)
    found = fastpca.decompose(X, 3, standardize="binomial", missing_values=code)
    assert_array_equal(found.components, model.components_)


@pytest.mark.parametrize("shape", [(200, 30), (30, 200)])
@pytest.mark.parametrize(
    "options",
    [
        {"standardize": True},
        {"n_components": None},
        {"n_components": 0.5},
        {"svd_solver": "full"},
        {"n_components": "parallel"},
        {"n_components": "cv"},
    ],
)
def test_options_give_the_fit_of_imputed_data(shape, options):
    X, options = genotypes(*shape), {"n_components": 3} | options
    assert_same_fit(PCA(**options, missing_values=-1).fit(X), PCA(**options).fit(imputed(X)), 1e-8)


@pytest.mark.parametrize("dtype", ["i1", "f8"])
@pytest.mark.parametrize("hold", [np.asarray, sparse.csr_array])
def test_weights_act_as_repeated_rows(dtype, hold, backend, rng):
    X, weights = genotypes(60, 150, dtype=dtype), rng.integers(0, 4, 60)
    model = PCA(3, standardize="binomial", missing_values=-1).fit(hold(X), sample_weight=weights)
    assert_fits(model, matrix_of(X.repeat(weights, axis=0), binomial=True))


@pytest.mark.parametrize("shape", [(400, 12), (20, 300)])
@pytest.mark.parametrize("ignores", [False, True])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e6), ("f8", 1e13), ("i8", 2**60)])
def test_a_large_mean_is_not_rounded_in_the_gaps(shape, ignores, dtype, offset, backend):
    small, weights = genotypes(*shape), np.arange(shape[1]) >= ignores
    X = np.where(small < 0, -1, small.astype(dtype) + offset).astype(dtype)
    model = PCA(3, missing_values=-1, feature_weight=weights if ignores else None).fit(X)
    assert_fits(model, A := matrix_of(small) * weights)
    assert_allclose(
        model.transform(X), A @ model.components_.T, atol=1e-4 if dtype == "f4" else 1e-9
    )


@pytest.mark.parametrize("unit", [1e-300, 1e305])
def test_extreme_units(unit):
    X = genotypes(3000, 9, np.nan, float)
    expected, found = (PCA(3, missing_values=np.nan).fit(X * each) for each in (1, unit))
    assert_allclose(found.components_, expected.components_, atol=1e-9)


@pytest.mark.parametrize("shape", [(120, 20), (30, 200)])
@pytest.mark.parametrize(
    "holder",
    ["pandas", "nullable", "polars", "csr", "csc", "list", "rows", "columns", "hdf5", "device"],
)
def test_every_kind_of_input(shape, holder, tmp_path):
    X, code = genotypes(*shape), -1
    weights = np.arange(shape[1]) % 7 > 0
    if holder in ("rows", "columns"):
        chunks = (11, -1) if holder == "rows" else (-1, 13)
        held = pytest.importorskip("dask.array").from_array(X, chunks)
    elif holder == "hdf5":
        file = pytest.importorskip("h5py").File(tmp_path / "X.h5", "w")
        held = file.create_dataset("X", data=X)
    elif holder == "nullable":
        held, code = pd.DataFrame(X, dtype="Int8").mask(X < 0), np.nan
    elif holder == "polars":
        held = pytest.importorskip("polars").DataFrame(X, orient="row")
    elif holder == "device":
        xp = pytest.importorskip("array_api_strict")
        held = xp.asarray(X, device=xp.Device("device1"))
    else:
        makers = {"pandas": pd.DataFrame, "csr": sparse.csr_array, "csc": sparse.csc_array}
        held = makers.get(holder, np.ndarray.tolist)(X)
    for feature_weight in (None, weights):
        A = matrix_of(X, binomial=True) * (1 if feature_weight is None else weights)
        model = PCA(3, standardize="binomial", missing_values=code, feature_weight=feature_weight)
        with fastpca.config_context(working_memory=0.03 if holder == "hdf5" else 1024):
            scores = model.fit_transform(held)
        assert_fits(model := model.to_host(), A)
        assert_allclose(model.mean_, imputed(X).mean(axis=0))
        if holder == "device":
            scores = xp.asarray(scores, device=xp.Device("CPU_DEVICE"))
        assert_allclose(np.asarray(scores), A @ model.components_.T, atol=1e-10)


def test_a_code_of_zero_marks_what_a_sparse_matrix_does_not_store():
    X = genotypes(90, 20) + 1
    assert_fits(PCA(3, missing_values=0).fit(sparse.csr_array(X)), matrix_of(X, 0))


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8"])
@pytest.mark.parametrize("shape", [(90, 20), (30, 200)])
def test_columns_with_one_allele_or_no_calls_get_no_loading(dtype, shape, backend):
    X = genotypes(*shape, dtype=dtype)
    X[:, :4] = np.where(X[:, :4] < 0, -1, [0, 2, 1, -1])
    model = PCA(3, standardize="binomial", missing_values=-1).fit(X)
    assert not model.components_[:, :4].any()
    assert_allclose(model.scale_[:4], [1, 1, 0.5**0.5, 1])
    A = np.hstack([np.zeros((len(X), 4)), matrix_of(X[:, 4:], binomial=True)])
    assert_fits(model, A)


@pytest.mark.parametrize(
    ("options", "entry", "message"),
    [
        ({"standardize": "binomial"}, 9, "column 0 holds -1. If that marks a gap"),
        ({"standardize": "binomial", "missing_values": -1}, 9, "column 2 holds 9"),
        ({"standardize": "yes"}, 0, "'binomial'"),
        ({"missing_values": "NA"}, 0, "None, NaN or a number"),
        ({"missing_values": -1}, np.nan, "NaN .* in column 2, at row index 5"),
        ({"missing_values": np.nan}, np.inf, "infinity in column 2, at row index 5"),
        ({"missing_values": -1, "center": False}, 0, "center=True"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(options, entry, message, backend):
    X = genotypes(60, 8, dtype=float)
    components = (model := PCA(2).fit(X)).components_
    X[5, 2] = entry
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X)
    assert model.components_ is components


def test_a_table_of_gaps_is_refused():
    with pytest.raises(ValueError, match="Every value"):
        PCA(1, missing_values=9).fit(np.full((5, 3), 9))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["i1", "u1"])
@pytest.mark.parametrize("code", [None, 7, -128, 255, 0.5, np.nan])
def test_sums_of_bytes_are_exact_over_their_whole_range(order, dtype, code, backend, rng):
    X = np.asarray(rng.integers(0, 256, (70_000, 3)).astype(dtype), order=order)
    X[:, 0] = np.iinfo(dtype).max
    seen = np.ma.masked_equal(X.astype(float), np.nan if code is None else code)
    sums = [seen.count(0), seen.sum(0).filled(0), (seen**2).sum(0).filled(0)]
    expected = [*sums, seen.min(0).filled(np.inf), seen.max(0).filled(-np.inf)]
    assert_array_equal(codes.tally(X, code and (float(code), float(code)), None), expected)


def test_diagnostics_read_gaps_as_the_model_does():
    X = genotypes(80, 40)
    model, full = PCA(3, standardize="binomial", missing_values=-1).fit(X), imputed(X)
    plain = PCA(3, standardize="binomial").fit(full)
    for read in (diagnostics.correlations, diagnostics.squared_cosines, PCA.score_samples):
        assert_allclose(read(model, X), read(plain, full), atol=1e-9)
    correlations = np.corrcoef(full.T, model.transform(X).T)[:40, 40:]
    assert_allclose(diagnostics.correlations(model, X), correlations, atol=1e-9)
    with pytest.raises(ValueError, match="X"):  # The binomial scale is not the columns' deviation.
        diagnostics.correlations(model)


def test_an_ignored_column_correlates_over_its_observed_cells():
    X = genotypes(80, 10)
    model = PCA(1, missing_values=-1, feature_weight=np.arange(10) > 0).fit(X)
    is_seen = X[:, 0] >= 0
    expected = np.corrcoef(X[is_seen, 0], model.transform(X)[is_seen, 0])[0, 1]
    assert_allclose(diagnostics.correlations(model, X)[0, 0], expected)


def test_refits_keep_the_code_and_the_scaling(rng):
    X, weights = genotypes(80, 40), rng.integers(0, 3, 80).astype(float)
    model = PCA(3, standardize="binomial", missing_values=-1).fit(X)
    found = Refits(Reading(model), X, None, "", "").fit(weights)
    A = matrix_of(X, binomial=True, weights=weights)
    assert_contract(A, found.singular_values, found.components)
    other = PCA(3, standardize="binomial", missing_values=9).fit(recoded := np.where(X < 0, 9, X))
    limits = [diagnostics.control_limits(*pair) for pair in [(model, X), (other, recoded)]]
    assert_allclose(*limits)


@pytest.mark.parametrize(("code", "dtype"), [(np.nan, "f8"), (-999.9, "f4"), (9, "f8")])
def test_stored_models_and_projectors(code, dtype, backend, tmp_path):
    X = genotypes(50, 30, code, dtype)
    model = PCA(3, standardize="binomial", missing_values=code, feature_weight=np.arange(30))
    scores, projector = model.fit_transform(X), model.to_projector()
    fastpca.save(model, tmp_path / "model.npz")
    fastpca.save(projector, tmp_path / "projector.npz")
    assert_array_equal(fastpca.load(tmp_path / "model.npz").transform(X), scores)
    for each in (fastpca.load(tmp_path / "projector.npz"), pickle.loads(pickle.dumps(projector))):
        for rows in (slice(None), slice(None, None, 2), 3):
            assert_allclose(each(X[rows]), scores[rows], atol=1e-3 if dtype == "f4" else 1e-10)
    X[7, 5] = np.inf
    with pytest.raises(ValueError, match="infinity in column 5"):
        projector(X)
    assert not hasattr(projector, "capsule")
    with pytest.raises(ValueError, match="missing_values"):
        PCA(2, missing_values=9).fit(genotypes(20, 4, 9)).to_sklearn()


@pytest.mark.parametrize(("code", "dtype"), [(np.nan, "f4"), (-999.9, "f4"), (9, "i8"), (-1, "i1")])
def test_onnx(code, dtype):
    onnxruntime = pytest.importorskip("onnxruntime")
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    X = genotypes(50, 30, code, dtype)
    model = PCA(3, missing_values=code, feature_weight=np.arange(30) > 0).fit(X)
    session = onnxruntime.InferenceSession(skl2onnx.to_onnx(model, X[:1]).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[0], model.transform(X), atol=1e-4)


@pytest.mark.parametrize("shape", [(203, 30), (61, 3000)])
@pytest.mark.parametrize("code", [np.nan, -127])
@pytest.mark.parametrize("form", ["plain", "other allele", "url", "weighted", "selected"])
def test_a_bed_file(shape, code, form, written, backend, rng):
    bed, options, weights = written(X := genotypes(*shape, -127)), {}, None
    if form == "other allele":
        bed, X = type(bed)(bed.location, count_A1=False), np.where(X < 0, X, 2 - X)
    elif form == "url":
        bed = type(bed)(bed.location.as_uri())
    elif form == "weighted":
        weights = rng.uniform(0, 2, len(X))
    elif form == "selected":
        options["feature_weight"] = rng.integers(0, 2, X.shape[1])
    model = PCA(3, standardize="binomial", missing_values=code, **options)
    scores = model.fit_transform(bed, sample_weight=weights)
    A = matrix_of(X, -127, binomial=True, weights=weights) * options.get("feature_weight", 1)
    assert_fits(model, A)
    assert_allclose(scores, model.set_params(missing_values=-127).transform(X), atol=1e-10)


def test_other_estimators_take_a_bed_file(written):
    bed = written(X := genotypes(41, 90, 1))
    for model in (PCA(2), fastpca.IncrementalPCA(2), fastpca.TruncatedSVD(2), fastpca.KernelPCA(2)):
        assert_allclose(model.fit_transform(bed), model.fit_transform(X), atol=1e-8)
    bed, model = written(genotypes(41, 90, -127)), fastpca.ProbabilisticPCA(2)
    assert_allclose(model.fit_transform(bed), model.fit_transform(bed.read(dtype=float)), atol=1e-6)


def test_a_bed_files_faults_are_named(written):
    X = genotypes(41, 90, 1)
    model = PCA(2).fit(X)
    X[6, 70] = -127
    bed = written(X)
    for call in (model.transform, model.fit, PCA(2, standardize="binomial").fit):
        with pytest.raises(ValueError, match=r"column 70, at row index 6.*missing_values"):
            call(bed)
    short = bed.location.with_name("short.bed")
    short.write_bytes(bed.location.read_bytes()[:-5])
    with pytest.raises(ValueError, match="cut short"):
        model.fit(type(bed)(short, 41, 90))


def test_neither_an_array_nor_a_file_is_copied(written):
    X = np.tile(genotypes(400, 1000, -127), 40)
    model = PCA(2, standardize="binomial", missing_values=-127)
    with fastpca.config_context(n_threads=2):
        for held in (X, written(X)):
            assert peak_bytes(model.fit_transform, held) < 1.5 * X.nbytes


@pytest.mark.parametrize(("n", "route"), [(2000, "gram"), (20_000, "krylov")])
def test_an_iteration_must_look_much_cheaper_where_there_is_a_floor_of_noise(n, route):
    hardware = Limits(2**33, 2**36), Layout(is_converted=True), RATES["avx512vnni"]
    assert plan(n, 50_000, 10, "auto", 10, FLOAT32, *hardware, True)[0].route == route


def test_an_iteration_that_ran_out_of_steps_is_not_repeated_in_float64(monkeypatch, rng):
    attempts = [Attempt("krylov", "", dtype, budget=6) for dtype in (FLOAT32, FLOAT64)]
    monkeypatch.setattr(solve, "plan", lambda *_: [*attempts, Attempt("gram", "")])
    report = PCA(5).fit(rng.standard_normal((400, 900), np.float32)).solver_report_
    assert (report.route, report.reason.count("krylov")) == ("gram", 1)


@pytest.mark.parametrize("route", ["gram", "krylov"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_fast_routes_read_gaps(route, dtype, force_route, backend):
    X = genotypes(400, 3000, dtype=dtype)
    is_cheap = route == "gram" and backend == "native"
    force_route(route, dtype, arithmetic="int16" if is_cheap else None)
    model = PCA(3, standardize="binomial", missing_values=-1).fit(X)
    assert_fits(model, matrix_of(X, binomial=True))


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_the_scores_are_plinks(written):
    bed = written(genotypes(120, 800, -127))
    stem = bed.location.with_suffix("")
    command = ["plink2", "--bfile", stem, "--pca", "3", "meanimpute", "--out", stem]
    subprocess.run([*command, "--memory", "1000"], check=True, capture_output=True)
    theirs = np.loadtxt(stem.with_suffix(".eigenvec"), usecols=(-3, -2, -1))
    model = PCA(3, standardize="binomial", missing_values=np.nan)
    ours = model.fit_transform(bed) / model.singular_values_
    assert_allclose(ours * np.sign((ours * theirs).sum(axis=0)), theirs, atol=1e-5)
    assert_allclose(model.singular_values_**2 / 800, np.loadtxt(f"{stem}.eigenval"), rtol=1e-5)


def test_new_rows_with_another_code_are_refused(rng):
    X = rng.binomial(2, 0.4, (30, 50)).astype(np.int8)
    model = PCA(2, standardize="binomial").fit(X)
    X[0, 3] = -127
    for rows in (X, X[:1].astype(float)):
        with pytest.raises(ValueError, match="column 3 holds -127"):
            model.transform(rows)


@pytest.mark.parametrize("code", [-999.9, 1e20])
def test_a_code_that_was_stored_in_float32_is_still_a_gap_in_float64(code):
    X = np.float32([[1, 2], [2, 5], [3, 1], [code, 4]]).astype(float)
    assert_allclose(PCA(1, missing_values=code).fit(X).mean_, [2, 3])


def test_the_rules_for_k_take_the_same_options(rng):
    X = rng.binomial(2, rng.uniform(0.2, 0.8, (4, 600)).repeat(20, axis=0))
    X[rng.random(X.shape) < 0.02] = 9
    options = {"missing_values": 9, "standardize": "binomial"}
    assert fastpca.selection.parallel_analysis(X, **options).n_components == 3
