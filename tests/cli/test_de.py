import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cobra_gpu as cg
from cobra_gpu.cli.spreadsheet import as_text
from tests.files.samples import counts, refusal, run, save

CHANGED = [
    "SEPT2",
    "March1",
    "DEC1",
    "2310009E13",
    "=1+1",
    "@SUM(A1)",
    "-CD4",
    "1/2",
    "007",
    "TRUE",
    "'A",
    " =x",
]
KEPT = ["CD4", "SEPTIN2", "0610009B22Rik", "NA", "Müller", 'a "b", c', "12", "T", "E2", "MARCO", "A1", "7SK"]


def read(path):
    """As the manual says."""
    text = dict.fromkeys(["group", "names", "cell_type"], lambda name: name.removeprefix("'"))
    return pd.read_csv(path, converters=text, keep_default_na=False, na_values="")


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--groupby cell_type", {"groupby": "cell_type"}),
        (
            "--groupby condition --batch batch --within cell_type --reference control --min-cells 3",
            {
                "groupby": "condition",
                "batch_key": "batch",
                "within": "cell_type",
                "reference": "control",
                "min_cells": 3,
            },
        ),
        (
            "--groupby cell_type --sample batch --groups T --groups B",
            {"groupby": "cell_type", "sample_key": "batch", "groups": ["T", "B"]},
        ),
    ],
)
def test_the_table_is_that_of_python_and_its_names_stay_text(tmp_path, options, keywords):
    adata = counts(300, 24)
    adata.var_names = CHANGED + KEPT
    run("de", save(adata, tmp_path / "in.h5ad"), out := tmp_path / "out.csv", *options.split())
    expected, actual = cg.tl.differential_expression(adata, **keywords), read(out)
    assert list(actual) == list(expected)
    for name, column in expected.items():
        if column.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], column, rtol=1e-5)
        else:
            assert list(actual[name]) == list(column)
    with out.open(encoding="utf-8-sig", newline="") as file:
        assert {row["names"] for row in csv.DictReader(file)} == {*KEPT, *(f"'{name}" for name in CHANGED)}


@given(st.text("=+-@' \t1.eEMar/é", max_size=6))
def test_no_name_is_a_formula_and_each_comes_back(name):
    assert not as_text(name).lstrip().startswith(tuple("=+-@"))
    assert as_text(name).removeprefix("'") == name


def test_a_refused_test_leaves_an_older_table(tmp_path, capsys):
    command = ["de", save(counts(), tmp_path / "in.h5ad"), tmp_path / "out.csv", "--groupby"]
    command[2].write_text("older")
    assert "exists" in refusal(capsys, tmp_path, *command, "cell_type")
    assert "'cell_type'" in refusal(capsys, tmp_path, *command, "celltype", "--force")
