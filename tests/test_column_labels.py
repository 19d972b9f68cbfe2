"""Columns' labels of any type reach tables and plots, and `names` supplies them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_iris

import fastpca
from fastpca import PCA, IncrementalPCA, diagnostics, plot

IRIS = load_iris().data
WAVELENGTHS = pd.Index([1100.0, 1102.5, 1105.0, 1107.5])
SPECTRA = pd.DataFrame(IRIS, columns=WAVELENGTHS)


def saved_and_loaded(model, folder):
    fastpca.save(model, folder / "model.npz")
    return fastpca.load(folder / "model.npz")


def ticks(model, **options):
    ax = plot.loadings(model, ax=Figure().subplots(), **options)
    return [text.get_text() for text in ax.get_yticklabels()]


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        (WAVELENGTHS, "1100"),
        (pd.Index(np.float32([0.1, 0.2, 0.3, np.nan]).tolist()), "0.1"),
        (pd.Index([3, 2, 1, 0]), "3"),
        (pd.Index([0, 1, 2, 2**60]), "0"),
        (pd.date_range("2020-03-01", periods=4), "2020-03-01"),
        (pd.date_range("2020-03-01 06:00", periods=4, tz="UTC"), "2020-03-01 06:00:00+00:00"),
        (pd.Index(pd.date_range("2020-03-01", periods=4).date), "2020-03-01"),
        (pd.to_timedelta([1, 2, 3, 4], "h"), "0 days 01:00:00"),
        (pd.MultiIndex.from_product([["u", "v"], [850, 200]]), "u, 850"),
    ],
)
def test_labels_reach_tables_and_plots_and_are_stored(columns, first, tmp_path):
    model = PCA(2, standardize=True).fit(X := pd.DataFrame(IRIS, columns=columns))
    assert not hasattr(model, "feature_names_in_")
    assert ticks(model)[0] == first
    copies = pickle.loads(pickle.dumps(model)), saved_and_loaded(model, tmp_path), model.truncate(1)
    for each in (model, *copies):
        for table in (diagnostics.correlations(each), diagnostics.varimax(each).communalities):
            assert table.index.equals(columns)
            assert table.index.names == columns.names
        assert_allclose(each.transform(IRIS), each.transform(X))


def test_a_file_holds_other_labels_as_text(tmp_path):
    model = PCA(2).fit(pd.DataFrame(IRIS, columns=pd.period_range("2020", periods=4, freq="Q")))
    assert diagnostics.loadings(model).index[0] == pd.Period("2020Q1")
    assert diagnostics.loadings(saved_and_loaded(model, tmp_path)).index[0] == "2020Q1"


@pytest.mark.parametrize(
    "name", ["TruncatedSVD", "IncrementalPCA", "ProbabilisticPCA", "ResistantPCA", "SparsePCA"]
)
def test_each_estimator_keeps_them_until_a_fit_without(name, tmp_path):
    model = saved_and_loaded(getattr(fastpca, name)(2).fit(SPECTRA), tmp_path)
    assert diagnostics.contributions(model).index.equals(WAVELENGTHS)
    for unlabelled in (IRIS, pd.DataFrame(IRIS)):
        assert type(diagnostics.contributions(model.fit(SPECTRA).fit(unlabelled))) is np.ndarray


def test_a_stream_keeps_the_labels_of_its_first_batch():
    model = IncrementalPCA(2).partial_fit(SPECTRA[:50]).partial_fit(IRIS[50:51])
    assert diagnostics.loadings(model).index.equals(WAVELENGTHS)
    merged = IncrementalPCA(2).merge(model.partial_fit(IRIS[51:]))
    assert diagnostics.loadings(merged).index.equals(WAVELENGTHS)


@pytest.mark.parametrize("kind", [list, np.array, pd.Index, pd.Series])
def test_names_label_sparse_data(kind):
    X, genes = sparse.csr_array(IRIS), ["CD3", "CD4", "LYZ", "NKG7"]
    model, names = PCA(2).fit(X), kind(genes)
    for table in (diagnostics.correlations, diagnostics.squared_cosines, diagnostics.contributions):
        assert list(table(model, X, names=names).index) == genes
    for rotate in (diagnostics.varimax, diagnostics.promax):
        assert ticks(rotate(model, names=names)) == ticks(model, names=names) == genes
    for picture in (plot.biplot, plot.correlation_circle):
        ax = picture(model, X, names=names, ax=Figure().subplots())
        assert [text.get_text() for text in ax.texts] == genes


@pytest.mark.parametrize("names", [list("abc"), "abcd", set("abcd"), np.ones((4, 1)), 4])
def test_wrong_names_are_refused(names):
    with pytest.raises(ValueError, match="a label for each column"):
        diagnostics.loadings(PCA(2).fit(IRIS), names=names)


def test_a_spectrum_is_a_line_over_its_wavelengths(rng):
    wavelengths = np.arange(2500, 1000, -50.0)
    model = PCA(2).fit(pd.DataFrame(rng.standard_normal((9, 30)), columns=wavelengths))
    line = plot.loadings(model, ax=Figure().subplots()).lines[1]
    assert_allclose(line.get_xydata().T, [wavelengths, diagnostics.loadings(model)["PC2"]])
    assert len(ticks(model, kind="bars")) == len(ticks(model, names=rng.permutation(30))) == 20
    for names in (pd.date_range("2020", periods=30), [f"${j}{{$" for j in range(30)]):
        ax = plot.loadings(model, kind="lines", names=names, ax=Figure().subplots())
        ax.figure.draw_without_rendering()
        assert len(ax.lines[0].get_xdata()) == 30
