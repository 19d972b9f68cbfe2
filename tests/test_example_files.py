"""The example scripts, and how they read a user's CSV file. ci/docs checks what they print."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
READERS = [
    "iris",
    "downstream_score",
    "market_factors",
    "population_structure",
    "whitening_before_ica",
]
PLAIN = "name,x,y\nA,1.5,2\nB,2.5,\nC,4,7\n"


@pytest.fixture
def read(tmp_path):
    def read(text, drop=(), label=None):
        (path := tmp_path / "table.csv").write_text(text, "utf-8", newline="")
        read_csv = runpy.run_path(str(EXAMPLES / "common.py"))["read_csv"]
        return read_csv(SimpleNamespace(path=path, drop=list(drop)), label)

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("\n", ",\n"),
        PLAIN.replace("\nB", "\n,,\nB"),
        ",name,x,y\n0,A,1.5,2\n1,B,2.5,\n2,C,4,7\n",
    ],
)
def test_forms_that_give_the_same_table(text, read):
    X, labels = read(text, label=0)
    assert (list(X), list(labels)) == (["x", "y"], ["A", "B", "C"])
    np.testing.assert_array_equal(X, [[1.5, 2], [2.5, np.nan], [4, 7]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN.replace("2.5", "none"), "'x' holds 'none' in row 2"),
        ('x,y\n"1,5",1\n"2,5",2\n', "'x' holds '1,5' in row 1"),
        ("x,y\n5%,1\n6%,2\n", "'x' holds '5%'"),
        (PLAIN.replace(",", ";").replace(".", ","), "semicolons"),
        (PLAIN.replace(",", "\t"), "tabs"),
        ("Results\n" + PLAIN, "title"),
        ("x,y\n1,5,2\n2,5,3\n", "more commas"),
        ("", "cannot be read"),
        (PLAIN + "Total,8,9\n", "a total"),
        ("x,y\n", "no rows"),
        ("x,y\na,b\n", "no column of numbers"),
    ],
)
def test_forms_that_are_refused(text, message, read):
    with pytest.raises(SystemExit, match=message):
        read(text)


def test_measurements_are_not_taken_for_labels(read):
    with pytest.raises(SystemExit, match="'x' holds measurements"):
        read("x,y,name\n1.5,2,A\n2.5,3,B\n", label=0)


def test_what_is_left_out_is_named_or_asked_for(read, capsys):
    X, _ = read(PLAIN.replace("2.5", "none"), drop=["x"])
    assert (list(X), capsys.readouterr().out.split()[-1]) == (["y"], "name")
    with pytest.raises(SystemExit, match="no column 'z'"):
        read(PLAIN, drop=["z"])


@pytest.mark.parametrize("name", READERS)
def test_each_example_reads_a_file_and_stops_at_a_stray_word(name, tmp_path, monkeypatch, rng):
    table = pd.DataFrame(rng.integers(3, size=(40, 6)), columns=list("abcdef"))
    table.to_csv(path := tmp_path / "table.csv", index=False)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", [name, str(path), "--save", str(tmp_path / "picture.png")])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert (tmp_path / "picture.png").stat().st_size > 10_000
    table.assign(c=[*table.c[:-1], "lost"]).to_csv(path, index=False)
    with pytest.raises(SystemExit, match="'c' holds 'lost' in row 40"):
        runpy.run_path(str(EXAMPLES / f"{name}.py"))


def test_the_manual_shows_the_output_of_every_script():
    page = (EXAMPLES.parent / "docs" / "examples.md").read_text("utf-8")
    shown = re.findall(r"```console\n\$ python examples/(\w+)\.py", page)
    assert {*shown, "common"} == {path.stem for path in EXAMPLES.glob("*.py")}
