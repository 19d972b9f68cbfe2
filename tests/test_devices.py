"""Arrays on a device. FASTPCA_TEST_DEVICES lists them: strict, torch, torch-cuda, triton or cupy.

triton is torch-cuda with every pass that can be fused, however small.
"""

import os
import pickle
from importlib import import_module
from unittest import mock

import numpy as np
import pytest
from kernel_oracle import KERNELS, assert_kernel_contract, expected_scores, kernel_matrix
from numpy.testing import assert_allclose, assert_array_equal
from oracle import SPECTRA, assert_exact, assert_same_fit, precise_variances, with_spectrum

import fastpca
from fastpca import PCA, IncrementalPCA, KernelPCA, SparsePCA, TruncatedSVD, diagnostics, plot
from fastpca._backends import device as device_backend, reference
from fastpca._core.devices import Device, device_of, on_host

dtypes = pytest.mark.parametrize("dtype", [np.float64, np.float32])


@pytest.fixture(params=os.environ.get("FASTPCA_TEST_DEVICES", "strict").split())
def device(request, monkeypatch):
    """With blocks and thresholds so small that small data meets them."""
    name = request.param
    if name == "triton":
        name = "torch-cuda"
        monkeypatch.setattr(device_backend, "LEAST_FUSED_ENTRIES", 0)
        monkeypatch.setattr("fastpca._operators.fused.ALIGNMENT", 1)
    library = import_module({"strict": "array_api_strict"}.get(name, name.removesuffix("-cuda")))
    if name == "strict":
        place = library.Device("device1")
    else:
        place = (
            library.cuda.Device(0)
            if name == "cupy"
            else library.device(*(["cuda", 0] if "cuda" in name else ["cpu"]))
        )
    if name == "torch-cuda":
        monkeypatch.setattr(library.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(device_backend, "LEAST_EIGEN_SIZE", 50)
    monkeypatch.setattr(device_backend, "LEAST_PRODUCT_SIDE", 50)
    # The extension would read a CPU's tensors in place.
    backend = "numpy" if name == "torch" else fastpca.get_config()["backend"]
    with fastpca.config_context(backend=backend, working_memory=2):
        yield Device(library.__name__, place)


def from_device(device, array):
    assert device_of(array) == device
    return device.fetch(array)


@dtypes
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(30, 5), (7000, 11), (1200, 270), (55, 1500)], ids=str)
def test_the_contract(device, shape, spectrum, dtype, rng):
    X = with_spectrum(shape, spectrum, rng, 1e3, dtype)
    few = min(min(shape) - 1, 23)
    for model in (PCA(few), PCA(), PCA(few, svd_solver="full"), IncrementalPCA(few)):
        assert_exact(model.fit(device.put(X)).to_host(), X)


@dtypes
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_krylov(device, spectrum, dtype, force_route, rng):
    force_route("krylov")
    X, weights = with_spectrum((600, 480), spectrum, rng, 1e3, dtype), rng.random(600)
    assert_exact(PCA(24).fit(device.put(X)).to_host(), X)
    model = PCA(3, standardize=True).fit(device.put(X), sample_weight=device.put(weights))
    assert_exact(model.to_host(), X, standardize=True, sample_weight=weights)


@dtypes
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_krylov_on_the_short_side(device, spectrum, dtype, force_route, rng):
    force_route("krylov", on_gram=True)
    X, weights = with_spectrum((300, 4500), spectrum, rng, 10, dtype), rng.random(300)
    assert_exact(PCA(9).fit(device.put(X)).to_host(), X)
    model = PCA(3, standardize=True).fit(device.put(X), sample_weight=device.put(weights))
    assert_exact(model.to_host(), X, standardize=True, sample_weight=weights)


@dtypes
@pytest.mark.parametrize("shape", [(4200, 75), (40, 4300)], ids=str)
def test_maps_of_strided_views(device, shape, dtype, rng):
    whole = with_spectrum(shape, "power law", rng, 1e3, dtype)
    views = device.put(whole)[1::2, 3:], device.put(whole.T).T[1::2, 3:]
    X, tolerance = whole[1::2, 3:], 1e-4 if dtype == np.float32 else 1e-9
    for given in views:
        model = PCA(17, whiten=True).fit(given)
        assert_exact(host := model.to_host(), X)
        axes, deviations = host.components_.astype(float), np.sqrt(host.explained_variance_)
        mean = X.mean(axis=0, dtype=np.longdouble)
        scores = ((X - mean) @ axes.T / deviations).astype(float)
        assert_allclose(from_device(device, model.transform(given)), scores, atol=10 * tolerance)
        rows = from_device(device, model.inverse_transform(device.put(scores.astype(dtype))))
        assert rows.dtype == dtype
        assert_allclose(rows, scores * deviations @ axes + mean, rtol=tolerance / 100)


def test_edits_to_a_model_take_effect(device, rng):
    X = rng.random((50, 20))
    model, given = PCA(3).fit(device.put(X)), device.put(X)
    axes, model.mean_ = on_host(model.components_).copy(), np.ones(1)
    if device.library == "torch":
        model.components_.requires_grad_()
    scores = model.transform(given)
    assert not getattr(scores, "requires_grad", False)
    assert_allclose(on_host(scores), (X - 1) @ axes.T)
    assert_allclose(on_host(model.inverse_transform(scores)), (X - 1) @ axes.T @ axes + 1)
    model.mean_ = np.ones(19)
    with pytest.raises((ValueError, RuntimeError, IndexError)):
        model.transform(given)


def test_no_components(device, rng):
    X = rng.random((50, 20))
    model = PCA(0).fit(given := device.put(X))
    rows = model.inverse_transform(model.transform(given))
    assert_allclose(from_device(device, rows), np.tile(X.mean(axis=0), (50, 1)))


def test_likelihoods_where_the_scores_dwarf_the_rest(device, rng):
    X = rng.standard_normal((200, 6)) * [1e14, 1e11, 1, 1, 1, 1]
    model, given = PCA(2).fit(X), device.put(X)
    assert_allclose(from_device(device, model.score_samples(given)), model.score_samples(X))


def test_a_map_leaves_the_components_on_the_device(device, monkeypatch, rng):
    given, fetch, sizes = device.put(rng.random((40, 300))), Device.fetch, []
    model = PCA(30, whiten=True).fit(given)
    monkeypatch.setattr(Device, "fetch", lambda *a: sizes.append(np.prod(a[1].shape)) or fetch(*a))
    model.inverse_transform(model.transform(given))
    model.score_samples(given)
    assert max(sizes) == 300


def test_a_matrix_too_large_for_the_devices_eigensolver_goes_to_the_host(device, monkeypatch, rng):
    monkeypatch.setattr(device_backend, "MOST_EIGEN_SIZE", 60)
    monkeypatch.delattr(device_backend.DeviceBackend, "solving")
    X = with_spectrum((300, 70), "power law", rng)
    assert_exact(PCA().fit(device.put(X)).to_host(), X)
    assert KernelPCA(kernel="rbf").fit(device.put(X[:70])).solver_report_.route == "dense"


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
@pytest.mark.parametrize("shape", [(300, 12), (20, 90)], ids=str)
def test_options_and_every_method(device, shape, unit, rng):
    X = with_spectrum(shape, "power law", rng, offset=3) * unit
    X[:, 4], weights = 0.3, rng.integers(0, 3, len(X))
    columns = np.where(np.arange(shape[1]) == 2, 0, rng.uniform(1, 2, shape[1]))
    X[0, 2], options = np.nan, {"standardize": True, "whiten": True, "feature_weight": columns}
    given, expected = device.put(X.copy()), PCA(3, **options).fit(X, sample_weight=weights)
    model = PCA(3, **options).fit(given, sample_weight=weights)
    for name in ("components_", "mean_", "scale_", "explained_variance_", "singular_values_"):
        assert_allclose(
            from_device(device, getattr(model, name)),
            getattr(expected, name),
            atol=1e-9 * (name == "components_"),
        )
    for method, argument in [
        ("transform", X),
        ("score_samples", X),
        ("inverse_transform", X[:, 5:8] / unit),
    ]:
        found = getattr(model, method)(device.put(argument))
        assert_allclose(from_device(device, found), getattr(expected, method)(argument), rtol=1e-7)
    assert_allclose(model.score(given), expected.score(X))
    assert_allclose(from_device(device, model.get_covariance()), expected.get_covariance())
    assert_array_equal(on_host(given), X)


@pytest.mark.parametrize("solver", ["auto", "full"])
@pytest.mark.parametrize("shape", [(120, 60), (14, 40)], ids=str)
def test_columns_in_small_units(device, shape, solver, rng):
    X = rng.standard_normal(shape) * rng.permutation(np.geomspace(1e12, 1e-12, shape[1]))
    model = PCA(min(shape) - 1, svd_solver=solver).fit(device.put(X)).to_host()
    assert_allclose(model.explained_variance_, precise_variances(X)[:-1], rtol=1e-7)


@pytest.mark.parametrize(
    "model",
    [
        PCA(0.9),
        PCA("mle"),
        PCA("cv", random_state=0),
        PCA("parallel", random_state=0),
        PCA(3, svd_solver="randomized", random_state=0),
        TruncatedSVD(3),
        IncrementalPCA(3, half_life=90),
        KernelPCA(3),
        KernelPCA(3, kernel="rbf", gamma="median"),
        KernelPCA(3, kernel="rbf", eigen_solver="randomized", random_state=0),
        KernelPCA(3, kernel="rbf", eigen_solver="nystroem", n_landmarks=60, random_state=0),
        KernelPCA(3, kernel="poly", fit_inverse_transform=True),
        KernelPCA(3, fit_inverse_transform=True),
    ],
    ids=str,
)
def test_models_match_the_host_and_move_there(device, model, tmp_path, rng):
    X = with_spectrum((200, 9), "steep", rng, offset=1) + rng.normal(0, 0.01, (200, 9))
    scores = model.fit_transform(X)
    rows, given = model.inverse_transform(scores), device.put(X)
    assert_allclose(
        from_device(device, model.inverse_transform(device.put(scores))), rows, atol=1e-5
    )
    assert_allclose(from_device(device, model.transform(given)), scores, atol=1e-8)
    assert_allclose(from_device(device, model.fit_transform(given)), scores, atol=1e-7)
    found = model.inverse_transform(model.transform(given))
    assert_allclose(from_device(device, found), rows, atol=1e-5)
    assert all(
        device_of(v) == device
        for k, v in vars(model).items()
        if k[-1] == "_" and np.ndim(on_host(v))
    )
    if hasattr(model, "score"):
        assert_allclose(model.score(given), model.to_host().score(X), rtol=1e-5)
    fastpca.save(model, tmp_path / "model.npz")
    stored = pickle.dumps(model)
    assert device.library.encode() not in stored
    for moved in (model.to_host(), pickle.loads(stored), fastpca.load(tmp_path / "model.npz")):
        assert_allclose(moved.transform(X), scores, atol=1e-7)
    assert type(model.fit(X).transform(X)) is np.ndarray


def test_reading_a_model_on_the_device(device, rng):
    X = with_spectrum((80, 6), "power law", rng, offset=1)
    given, expected = device.put(X), PCA(3).fit(X)
    model = PCA(3).fit(given)
    assert_same_fit(model.truncate(2).to_host(), expected.truncate(2))
    for derived in (model.truncate(2), diagnostics.align(model, expected)):
        assert device_of(derived.components_) == device
    assert_allclose(diagnostics.hotelling_t2(model, given), diagnostics.hotelling_t2(expected, X))
    assert_allclose(
        plot.scores(model, given).collections[0].get_offsets(), expected.transform(X)[:, :2]
    )
    for transform in (model.to_projector(), model.to_sklearn().transform):
        assert_allclose(transform(X), expected.transform(X))
    assert_allclose(
        SparsePCA(2).fit(given).transform(given), SparsePCA(2).fit_transform(X), atol=1e-9
    )
    assert_allclose(
        PCA(3).set_output(transform="pandas").fit_transform(given), expected.transform(X)
    )
    model.components_[0, :] = 0
    assert not on_host(model.transform(given))[:, 0].any()


def test_a_stream(device, rng):
    X = with_spectrum((900, 20), "steep", rng, offset=50)
    model, other = IncrementalPCA(4), IncrementalPCA(4).partial_fit(X[800:])
    for batch in np.split(X[:800], [1, 8, 500]):
        model.partial_fit(device.put(batch))
    assert device_of(model.merge(other).components_) == device
    assert_exact(model.to_host(), X)


@dtypes
@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed"])
@pytest.mark.filterwarnings("ignore:.*not symmetric")
def test_kernels(device, kernel, dtype, force_krylov, rng):
    X = (rng.random((420, 5)) + 20 * (kernel == "rbf")).astype(dtype)
    K = kernel_matrix("rbf", X).astype(dtype) if kernel == "precomputed" else None
    given = device.put(X if K is None else K)
    for held_bytes in (None, 3e5, np.inf):
        if held_bytes:
            force_krylov(held_bytes)
        model = KernelPCA(4, kernel=kernel).fit(given)
        assert_kernel_contract(host := model.to_host(), X, K)
    scores = from_device(device, model.transform(given[:9, :]))
    assert scores.dtype == dtype
    assert_allclose(
        scores, expected_scores(host, X[:9], X) if K is None else host.transform(K[:9]), atol=1e-4
    )


def test_distant_clusters_callables_and_asymmetry(device, rng):
    X = rng.random((90, 3)) + 1e5 * rng.integers(2, size=(90, 1))
    for rows in (X, X[:45]):  # For the device's eigensolver, and for the host's.
        assert_kernel_contract(KernelPCA(4, kernel="rbf").fit(device.put(rows)).to_host(), rows)
    X, K = X % 1, kernel_matrix("poly", X % 1).astype(float)
    model = KernelPCA(3, kernel=lambda x, y: (x @ y / 3 + 1) ** 3).fit(device.put(X))
    assert_kernel_contract(model.to_host(), K=K)
    with pytest.warns(UserWarning, match="not symmetric"):
        KernelPCA(3, kernel="precomputed").fit(device.put(K + np.tri(90) / 100))


@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "bool"])
def test_other_types_are_converted(device, name, rng):
    xp = device.xp
    if not hasattr(xp, name):
        pytest.skip(f"{device.library} has no {name}")
    given = xp.astype(device.put(rng.integers(0, 9, (9000, 12))), getattr(xp, name))
    model, X = PCA(3).fit(given), on_host(given).astype(float)
    assert_exact(model.to_host(), X)
    assert_allclose(on_host(model.transform(given)), model.to_host().transform(X), atol=1e-9)
    assert_kernel_contract(
        KernelPCA(2, kernel="rbf", gamma="median").fit(given[:70, :]).to_host(), X[:70]
    )


@pytest.mark.parametrize(
    "model", [PCA(2), TruncatedSVD(), IncrementalPCA(2), KernelPCA(2, kernel="rbf")], ids=str
)
def test_bad_input(device, model, rng):
    X = rng.random((300, 4))
    good = device.put(X.copy())
    scores, X[277, 3] = on_host(model.fit_transform(good)), np.nan
    for call in (model.fit, model.transform):
        for given, message in [
            (X, "NaN .* column 3, at row index 277"),
            (X[0], "2D"),
            (X[:0], "empty"),
            (X + 0j, "Complex"),
        ]:
            with pytest.raises(ValueError, match=message):
                call(device.put(given))
    assert_allclose(on_host(model.transform(good)), scores, atol=1e-9)
    if not device.is_host:
        with pytest.raises(ValueError, match=r"same namespace and device.*to_host"):
            model.transform(X)


def test_mixed_devices():
    xp = import_module("array_api_strict")
    here, there = (xp.asarray(np.eye(4), device=xp.Device(name)) for name in ("device1", "device2"))
    with pytest.raises(ValueError, match=r"device2.*device1"):
        IncrementalPCA().partial_fit(here).partial_fit(there)
    assert PCA().fit(here, sample_weight=there[0, :] + 1).mean_.device == here.device


def test_a_device_without_float64_and_a_projector_refuse():
    xp = import_module("array_api_strict")
    X = xp.asarray(np.eye(4, dtype=np.float32), device=xp.Device("no_float64"))
    with pytest.raises(ValueError, match=r"float64.*Move X to the CPU"):
        PCA().fit(X)
    with pytest.raises(TypeError, match=r"use model\.transform"):
        PCA().fit(np.eye(4)).to_projector()(X)


def test_weights_and_colors_come_to_the_host(device, rng):
    X = rng.random((30, 4))
    model = PCA(2, feature_weight=device.put(X[0].copy())).fit(X)
    for moved in (model.to_host(), pickle.loads(pickle.dumps(model))):
        assert type(moved.feature_weight) is np.ndarray
    ax = plot.scores(model, device.put(X), color=device.put(X[:, 0]))
    assert_array_equal(ax.collections[0].get_array(), X[:, 0])


def test_a_failed_solver_leaves_the_model(device, monkeypatch, rng):
    class OutOfMemoryError(RuntimeError):
        pass

    given = device.put(rng.random((200, 60)))
    model = PCA(2).fit(given)
    before = model.components_
    errors = [RuntimeError("status 7"), OutOfMemoryError]
    monkeypatch.setattr(reference, "eigensolver", mock.Mock(side_effect=errors))
    with pytest.raises(np.linalg.LinAlgError, match=r"solver of .* failed.*status 7"):
        model.fit(given)
    with pytest.raises(OutOfMemoryError):
        model.fit(given)
    assert model.components_ is before


def test_syncs_do_not_grow_with_the_blocks(device, monkeypatch, rng):
    counts, fetch = [], Device.fetch

    def counted(self, array):
        counts[-1] += 1
        assert np.prod(array.shape) <= 400
        return fetch(self, array)

    for n in (3000, 60_000):
        given = device.put(rng.random((n, 20), np.float32))
        counts.append(0)
        with monkeypatch.context() as patch:
            patch.setattr(Device, "fetch", counted)
            PCA(3).fit_transform(given)
    assert counts[0] == counts[1] < 16


def test_bfloat16_reaches_the_host_from_a_gpu_without_float64():
    torch = pytest.importorskip("torch")
    values = torch.tensor([[1.5, -(2.0**100)]], dtype=torch.bfloat16)
    on_gpu = mock.Mock(dtype=values.dtype)
    on_gpu.detach.return_value, on_gpu.cpu.return_value = on_gpu, values
    on_gpu.double.side_effect = TypeError("MPS does not support float64")
    assert_array_equal(Device("torch", torch.device("mps")).fetch(on_gpu), [[1.5, -(2.0**100)]])
