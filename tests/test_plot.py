"""What the pictures hold, and the examples."""

import pickle
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris

from fastpca import (
    PCA,
    IncrementalPCA,
    KernelPCA,
    ProbabilisticPCA,
    ResistantPCA,
    RobustPCA,
    SparsePCA,
    TruncatedSVD,
    diagnostics,
    plot,
)

IRIS, SPECIES = load_iris(return_X_y=True, as_frame=True)
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def ax():
    return Figure(dpi=40).subplots()


def texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize(
    "kind",
    [
        PCA,
        IncrementalPCA,
        ProbabilisticPCA,
        TruncatedSVD,
        KernelPCA,
        SparsePCA,
        ResistantPCA,
        RobustPCA,
    ],
)
def test_each_picture_draws_on_the_axes_given(kind, ax):
    model = (kind(alpha=3) if kind is RobustPCA else kind(3)).fit(IRIS)
    pictures = [
        (plot.scree,),
        (plot.cumulative_variance,),
        (plot.scores, IRIS),
        (plot.biplot, IRIS),
    ]
    pictures += [(plot.loadings,), (plot.component_images, (2, 2)), (plot.control_chart, IRIS)]
    for function, *arguments in pictures[: 3 if kind is KernelPCA else None]:
        assert function(model, *arguments, ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata(), 100 * model.explained_variance_ratio_)
    assert_allclose(ax.collections[0].get_offsets(), model.transform(IRIS)[:, :2])


@pytest.mark.parametrize(
    ("color", "legend"),
    [
        (SPECIES, ["0", "1", "2"]),
        (SPECIES > 0, ["False", "True"]),
        (SPECIES.map({0: "_a", 1: "b"}), ["_a", "b", "nan"]),
        (pd.Categorical(SPECIES * 0.5), ["0.0", "0.5", "1.0"]),
        ([f"{j % 50:02}" for j in range(150)], [f"{j:02}" for j in range(18)] + ["32 others"]),
        (pd.Categorical.from_codes(SPECIES - 1, ["low", "high"]), ["low", "high", "missing"]),
        (SPECIES.where(SPECIES > 0).astype("Int64"), ["1", "2", "nan"]),
        ([None, *np.linspace(0, 1, 149)], None),
        (pd.date_range("2020", periods=150, tz="UTC").to_series(IRIS.index), None),
        (np.arange(150), None),
        (IRIS.iloc[:, 0].where(SPECIES > 0), None),
        (pd.date_range("2020", periods=150), None),
    ],
)
def test_categories_get_a_legend_and_numbers_a_color_bar(color, legend, ax):
    plot.scores(PCA(standardize=True).fit(IRIS), IRIS, color, components=(0, 2), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PC1 (73.0%)", "PC3 (3.7%)")
    assert len(ax.figure.axes) == 1 + (legend is None)
    assert (ax.get_legend() and texts(ax.get_legend().get_texts())) == legend


def test_names_stay_text():
    bad = r"$\nonsense{$"
    X = IRIS.add_prefix(bad).rename_axis(bad)
    model, axes = PCA(2).fit(X), Figure(dpi=40).subplots(4)
    plot.biplot(model, X, pd.Series(bad, X.index, name=bad), ax=axes[0])
    plot.scores(model, X, X.iloc[:, 0], ax=axes[1])
    plot.loadings(model, ax=axes[2])
    plot.control_chart(model, X, ax=axes[3])
    axes[0].figure.draw_without_rendering()
    assert texts(axes[0].texts) == texts(axes[2].get_yticklabels()) == list(X.columns)
    assert not any(t.get_parse_math() for t in axes[0].figure.findobj(Text) if bad in t.get_text())


def test_many_columns_show_only_those_that_count(rng):
    X = rng.standard_normal((60, 5000))
    X[:, 4321] *= 99
    model = PCA(2).fit(X)
    for names in (
        texts(plot.biplot(model, X).texts),
        texts(plot.loadings(model).get_yticklabels()),
    ):
        assert "x4321" in names
        assert len(names) <= 20


def test_many_rows_are_thinned_but_not_their_outliers_or_rare_classes(ax, rng):
    X, rare = rng.standard_normal((300_000, 3)) * [3, 2, 1], np.arange(300_000) == 7
    X[123_456] = 40, 0, 40
    model = PCA(2).fit(X)
    drawn = plot.scores(model, X, rare, ax=ax).collections[0].get_offsets()
    assert len(drawn) < 30_000
    assert {tuple(point) for point in model.transform(X)[[7, 123_456]]} <= set(map(tuple, drawn))
    line = plot.control_chart(model, X, statistic="q").lines[0]
    assert len(line.get_xdata()) < 5000
    assert line.get_xdata()[line.get_ydata().argmax()] == 123_456


def test_the_control_chart_marks_the_alarms(ax):
    model = PCA(2).fit(IRIS)
    plot.control_chart(model, IRIS, (6, 0.3), ax=ax)
    expected = (
        diagnostics.hotelling_t2(model, IRIS) > 6,
        diagnostics.squared_residuals(model, IRIS) > 0.3,
    )
    for marks, alarms in zip(ax.lines[1::2], expected, strict=True):
        assert list(marks.get_xdata()) == list(np.flatnonzero(alarms))


def test_images_mask_ignored_columns(ax):
    model = PCA(2, feature_weight=[1, 0, 1, 1]).fit(IRIS)
    image = plot.component_images(model, (2, 2), origin="lower", ax=ax).images[0].get_array()
    assert image.mask.tolist() == [[False, False], [False, True]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: plot.scores(model, IRIS, components=(1, 2)), "from 0 to below 2"),
        (lambda model: plot.scores(model, IRIS, components=(1,)), "a pair"),
        (lambda model: plot.scores(model, IRIS, [1, 2]), "one value for each row"),
        (lambda model: plot.scores(model, IRIS, labels=[1, 2]), "a label for each row"),
        (lambda model: plot.biplot(model, IRIS, ellipse=95), "between 0 and 1"),
        (lambda model: plot.correlation_circle(model), "Pass the rows"),
        (lambda model: plot.component_images(model, (3, 3)), "4 columns"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(PCA(2).fit(IRIS))


@pytest.mark.parametrize(
    "script",
    sorted({*EXAMPLES.glob("*.py")} - {EXAMPLES / "common.py", EXAMPLES / "quickstart.py"}),
    ids=lambda path: path.stem,
)
def test_examples_run(script, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [script.name, "--save", str(tmp_path / "picture.png")])
    runpy.run_path(str(script))
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    assert capsys.readouterr().out


def test_the_default_limits_catch_a_fault_beside_strong_components(ax, rng):
    X = rng.standard_normal((1000, 30)) * np.r_[30, 20, 15, np.ones(27)]
    watched = pd.DataFrame(
        X + np.outer(np.arange(1000) >= 500, 10 * np.eye(30)[9]),
        pd.date_range("2020", periods=1000),
    )
    plot.control_chart(PCA(3).fit(X), watched, statistic="q", ax=ax)
    assert 500 <= len(ax.lines[1].get_xdata()) < 520


def test_the_outlier_map_names_the_worst_rows(ax):
    X = IRIS.rename(index=lambda row: f"${row}{{$")
    X.iloc[[3, 70], 1] = 40, -30
    model = ResistantPCA(2).fit(X)
    assert texts(plot.outlier_map(model, X, n_labels=2, ax=ax).texts) == ["$3{$", "$70{$"]
    assert_allclose(
        ax.collections[0].get_offsets().T, [model.score_distances_, model.orthogonal_distances_]
    )
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("X", [IRIS, IRIS * [1000, 1, 1, 1]])
def test_a_biplot_has_one_scale_and_holds_its_labels(X, shared):
    figure = Figure(figsize=(12, 4), layout="constrained")
    ax = figure.subplots(1, 2, sharex=shared, sharey=shared)[0]
    plot.biplot(PCA(2).fit(X), X, SPECIES, ax=ax)
    figure.draw_without_rendering()
    across, up = ax.transData.transform((1, 1)) - ax.transData.transform((0, 0))
    assert_allclose(across, up, 0.01)
    for text in ax.texts:
        assert ax.bbox.x0 < text.get_window_extent().x0 < text.get_window_extent().x1 < ax.bbox.x1


def test_a_legend_keeps_the_order_of_a_polars_enum(ax):
    pl = pytest.importorskip("polars")
    sizes = ["small", "medium", "large"]
    color = pl.Series("size", [None, *np.take(sizes, SPECIES[1:])], pl.Enum(sizes))
    legend = plot.scores(PCA(2).fit(IRIS), IRIS, color, ax=ax).get_legend()
    assert texts(legend.get_texts()) == [*sizes, "missing"]
    shades = [handle.get_color() for handle in legend.legend_handles]
    assert_allclose(
        ax.collections[0].get_facecolors()[[1, 50, 100, 0], :3], np.array(shades)[:, :3]
    )


@pytest.mark.parametrize("picture", [plot.scores, plot.biplot])
def test_up_to_50_rows_are_all_named(picture):
    X = IRIS[::3].rename(index="flower {}".format)
    model, shouted = PCA(2).fit(X), X.index.str.upper()
    for rows, labels, expected in [
        (X, True, X.index),
        (X, shouted.to_series(X.index)[::-1], shouted),
        (X.reset_index(drop=True), list(shouted), shouted),
    ]:
        named = picture(model, rows, labels=labels, ax=Figure().subplots()).texts[:50]
        assert texts(named) == list(expected)
        assert_allclose([text.xy for text in named], model.transform(X))


def test_of_more_rows_the_most_outlying_are_named(rng):
    X = rng.standard_normal((3000, 3)) * [100, 1, 0.1]
    X[77] = 0, 8, 0  # It is near the center, except in the second component's own units.
    model = PCA(2).fit(X)
    order = np.argsort(-diagnostics.hotelling_t2(model, X))
    assert set(texts(plot.scores(model, X, labels=True).texts)) == set(map(str, order[:15]))
    assert texts(plot.scores(model, X, n_labels=1).texts) == ["77"]


@pytest.mark.parametrize(("size", "dpi"), [((6.4, 4.8), 100), ((9, 4), 50), ((5, 7), 200)])
def test_labels_stay_inside_the_axes_and_off_each_other(size, dpi):
    X = IRIS[::3].rename(index="flower {}".format)
    ax = Figure(layout="constrained").subplots()
    plot.biplot(PCA(2, standardize=True).fit(X), X, SPECIES.to_numpy()[::3], labels=True, ax=ax)
    ax.figure.draw_without_rendering()
    ax = pickle.loads(pickle.dumps(ax))
    ax.figure.set(size_inches=size, dpi=dpi)  # A pickle would not keep the dpi.
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 54
    assert all(ax.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_a_label_stays_where_the_user_moves_it(ax):
    plot.biplot(PCA(2).fit(IRIS), IRIS, ax=ax).texts[0].set_position((30, 40))
    ax.texts[1].remove()
    ax.figure.draw_without_rendering()
    assert ax.texts[0].get_position() == (30, 40)


def inside(ellipse, points):
    return np.hypot(*ellipse.get_patch_transform().inverted().transform(points).T) <= 1


@pytest.mark.parametrize("n", [5, 40])
def test_an_ellipse_holds_new_rows_as_often_as_it_says(n, ax, rng):
    mixing, groups = np.array([[3, 1], [0, 0.5]]), np.arange(18 * n) % 18
    model = PCA(2).fit(rng.standard_normal((9, 2)))
    new = model.transform(rng.standard_normal((2000, 2)) @ mixing)
    for _ in range(15):
        X = rng.standard_normal((len(groups), 2)) @ mixing
        plot.scores(model, X, groups.astype(str), ellipse=0.9, ax=ax)
    shares = [inside(ellipse, new).mean() for ellipse in ax.patches]
    assert len(shares) == 15 * 18
    assert abs(np.mean(shares) - 0.9) < (0.025 if n == 5 else 0.01)


def test_each_group_gets_its_own_ellipse(ax):
    model, color = PCA(2).fit(IRIS), SPECIES.where(IRIS.index > 2, 3)  # Three rows are too few.
    plot.biplot(model, IRIS, color, ellipse=0.95, ax=ax)
    assert len(ax.patches) == 3
    for j, ellipse in enumerate(ax.patches):
        rows = model.transform(IRIS)[color == j]
        assert_allclose(ellipse.center, rows.mean(axis=0))
        assert inside(ellipse, rows).mean() > 0.9
        assert_allclose(ellipse.get_edgecolor(), ax.get_legend().legend_handles[j].get_color())
    assert len(plot.scores(model, IRIS, IRIS.iloc[:, 0], ellipse=0.5).patches) == 1


@pytest.mark.parametrize("X", [np.ones((6, 3)), np.outer(range(6), [1, 2, 3]), IRIS[:6] * 1e150])
def test_degenerate_rows_can_be_named_and_circled(X, ax):
    plot.biplot(model := PCA(2).fit(X), X, labels=True, ellipse=0.95, ax=ax)
    ax.figure.draw_without_rendering()
    assert texts(ax.texts[:6]) == list("012345")
    plot.correlation_circle(model, X).figure.draw_without_rendering()


def test_the_correlation_circle_sets_supplementary_columns_apart(ax):
    X = IRIS.assign(species=SPECIES, land=np.nan)
    model = PCA(2, feature_weight=[1, 1, 1, 1, 0, 0]).fit(X)
    plot.correlation_circle(model, X, max_arrows=3, ax=ax).figure.draw_without_rendering()
    shown = X.columns[[0, 2, 3, 4]]
    assert texts(ax.texts) == list(shown)
    expected = np.corrcoef(X[shown].T, model.transform(X).T)[:4, 4:]
    assert_allclose([text.xy for text in ax.texts], expected)
    assert ax.texts[0].get_color() == ax.texts[2].get_color() != ax.texts[3].get_color()
    assert ax.get_title("right") == "The 4 longest of 5 arrows"
    circle = ax.patches[0].get_window_extent()
    assert_allclose(circle.width, circle.height, 0.01)
    assert ax.bbox.count_contains(circle.corners()) == 4


@pytest.mark.parametrize(("stretch", "aspect"), [(1, 1), (100, "auto")])
def test_scores_have_one_scale_unless_that_would_leave_a_line(stretch, aspect, ax):
    X = IRIS * [stretch, 1, 1, 1]
    assert plot.scores(PCA(2).fit(X), X, ax=ax).get_aspect() == aspect
