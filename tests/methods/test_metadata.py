"""Labels and covariates as users hold them."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import cobra_gpu as cg
from cobra_gpu.methods.metadata import UNLABELED, Metadata
from tests import oracles

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 6))
BATCH, TYPE, AGE = rng.integers(2, size=80), rng.integers(3, size=80), rng.integers(20, 80, size=80)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(AGE, "D")
TEXT = np.array(["CD4/CD8", "Müller"])[BATCH]

LABELS = {
    "list": BATCH.tolist(),
    "booleans": BATCH.astype(bool),
    "floats": BATCH * 1.0,
    "bytes": np.char.encode(TEXT, "utf-8"),
    "strings": TEXT,
    "NA as text": np.array(["NA", "nan"])[BATCH],
    "Arrow": pd.array(TEXT, "string[pyarrow]"),
    "nullable": pd.array(BATCH, "Int8"),
    "numbers and their text": [str(b) if i % 2 else b for i, b in enumerate(BATCH.tolist())],
    "unused and reordered levels": pd.Categorical(TEXT, ["unused", "Müller", "CD4/CD8"]),
    "shuffled index": pd.Series(BATCH, index=rng.permutation(80)),
    "one column": pd.DataFrame({"donor": TEXT}),
}


@pytest.mark.parametrize("name", LABELS)
def test_any_encoding_of_labels_gives_the_same_bits(name):
    np.testing.assert_array_equal(cg.correct(X, LABELS[name], TYPE), cg.correct(X, BATCH, TYPE))
    np.testing.assert_array_equal(cg.correct(X, TYPE, LABELS[name]), cg.correct(X, TYPE, BATCH))


SLOPES = {
    "large offset": {"age": 1.7e9 + AGE},
    "huge integers": {"age": 1_700_000_000_000_000 + AGE},
    "dates": {"age": pd.Timestamp("2020-01-01") + pd.to_timedelta(AGE, "D")},
    "dates with a zone": {"age": pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(AGE, "s")},
    "durations": {"age": pd.to_timedelta(AGE, "D")},
    "nearly constant": {"age": 1 + AGE * 2.0**-40},
    "tiny": {"age": AGE * 1e-30},
    "objects": {"age": AGE.astype(object)},
    "nullable": {"age": pd.array(AGE, "Float32")},
    "repeated": {"age": AGE, "again": AGE, "months": 12 * AGE + 3},
    "repeated in float32": {"age": AGE, "decades": (200 + AGE / 10).astype(np.float32)},
    "with a constant": {"same": np.full(80, 0.1), "age": AGE},
    "with a constant up to rounding": {"same": np.where(AGE % 2, 0.1 + 0.2, 0.3), "age": AGE},
    "float16": {"age": AGE.astype(np.float16)},
    "decimals": {"age": [Decimal(int(age)) / 10 for age in AGE]},
    "Arrow decimals": {
        "age": pd.Series([Decimal(int(age)) for age in AGE]).convert_dtypes(dtype_backend="pyarrow")
    },
    "date objects": {"age": DAYS.date},
    "Arrow dates": {"age": pd.array(DAYS.date, "date32[pyarrow]")},
    "Arrow times": {"age": pd.array(DAYS, "timestamp[s][pyarrow]")},
    "Arrow durations": {"age": pd.array(DAYS - DAYS[0], "duration[s][pyarrow]")},
    "duration objects": {"age": pd.Series((DAYS - DAYS[0]).to_pytimedelta(), dtype=object)},
    "periods": {"age": DAYS.to_period("D")},
    "fractions as text": {"age": (AGE / 8).astype(str)},
    "fractions as categories": {"age": pd.Categorical(AGE / 8)},
    "dates as text": {"age": DAYS.strftime("%Y-%m-%d")},
    "a Series": pd.Series(AGE),
    "shuffled index": pd.DataFrame({"age": AGE}, index=rng.permutation(80)),
}


@pytest.mark.parametrize("name", SLOPES)
@pytest.mark.parametrize("orthogonalize", [True, False])
def test_any_form_of_a_numeric_covariate(name, orthogonalize):
    result = cg.correct(X, BATCH, TYPE, SLOPES[name], orthogonalize=orthogonalize)
    oracles.assert_parity(result, oracles.cobra(X, BATCH, TYPE, {"age": AGE}, orthogonalize=orthogonalize), X)


def holed(values, hole):
    return [hole, hole, *values[2:]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((holed(TEXT, None), TYPE), ValueError, "'batch' has a missing value for 2 of 80"),
        ((BATCH, TYPE, {"age": AGE.astype(str)}), ValueError, "'age' holds 4. different numbers.*to_numeric"),
        ((BATCH, TYPE, {"age": holed((AGE / 10).astype(str), "n/a")}), ValueError, "such as 'n/a'"),
        ((BATCH, TYPE, {"age": [f"{age},5" for age in AGE]}), ValueError, "as text"),
        ((BATCH, TYPE, {"day": DAYS.strftime("%d/%m/%Y")}), ValueError, "to_datetime"),
        ((BATCH, TYPE, {"age": [f"{age}-year-old stage" for age in AGE]}), ValueError, "as text"),
        ((BATCH, TYPE, {"day": DAYS.strftime("%d %b %Y")}), ValueError, "as text"),
        ((BATCH, TYPE, {"age": AGE * 1j}), TypeError, "complex"),
        ((BATCH, TYPE, {"age": holed(AGE, np.nan)}), ValueError, "'age' has a missing value for 2"),
        ((BATCH, TYPE, {"age": holed(AGE, np.inf)}), ValueError, "'age' has an infinite value for 2"),
        (
            (BATCH, TYPE, {"sex": pd.Categorical(holed(TEXT, None))}),
            ValueError,
            "'sex' has a missing value for 2",
        ),
        ((BATCH[:70], TYPE), ValueError, "70 values, but the matrix has 80 cells.$"),
        ((BATCH[:6], TYPE[:6]), ValueError, "transposed"),
        ((BATCH, TYPE, {"age": AGE[:0]}), ValueError, "'age' has 0 values"),
        ((BATCH, TYPE, {"donor": BATCH}), ValueError, "'donor'.*both removed and preserved"),
        (
            (pd.Series(TEXT, name="lab"), pd.Series(TEXT, name="lab")),
            ValueError,
            "'lab'.*both removed and preserved",
        ),
        ((np.arange(80), TYPE), ValueError, "'batch' has 80 levels for 80 cells"),
        ((BATCH, np.arange(80).clip(5)), ValueError, "'cell_type' has 75 levels"),
        (("batch", TYPE), TypeError, "a value for each cell"),
        ((BATCH, TYPE, "age"), TypeError, "DataFrame or a mapping"),
        ((np.c_[BATCH, TYPE], TYPE), ValueError, r"shape is \(80, 2\)"),
    ],
)
def test_bad_metadata_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        cg.correct(X, *arguments)


def test_numbered_groups_stay_a_factor():
    assert not Metadata.of(X.shape, BATCH, TYPE, {"cluster": (np.arange(80) % 20).astype(str)}).slopes


@pytest.mark.parametrize("hole", [None, np.nan, "unknown", " Unassigned", "UNLABELLED", "unlabeled", ""])
def test_what_counts_as_no_label(hole):
    metadata = Metadata.of(X.shape, BATCH, holed(TEXT, hole), unlabeled=UNLABELED)
    assert metadata.cell_type is None
    assert np.flatnonzero(metadata.anchors.codes < 0).tolist() == [0, 1]
    assert set(metadata.anchors.levels) == set(TEXT)


def test_unknown_can_be_a_type():
    labels = np.array(["unknown", "B", "T"])[TYPE]
    np.testing.assert_array_equal(
        cg.correct(X, BATCH, labels, unlabeled_category=[]), cg.correct(X, BATCH, TYPE)
    )


@pytest.mark.parametrize(
    ("others", "message"),
    [
        (["T CELL", "B CELL", "NK"], "'T cell' for 'T CELL'|'T CELL' for 'T cell'"),
        (["T_cells", "B cell", "NK"], "'T_cells'"),
        (["T cell ", "B cell", "NK"], "'T cell '"),
        (["0", "1", "2"], "No cell type of '2'"),
    ],
)
def test_a_batch_that_spells_labels_otherwise_is_named(others, message):
    batch = np.arange(80) % 3
    labels = np.where(batch == 2, np.array(others)[TYPE], np.array(["T cell", "B cell", "NK"])[TYPE])
    with pytest.warns(UserWarning, match=message):
        cg.correct(X, batch, labels)


def test_similar_types_in_different_batches_are_no_misspelling():
    labels = np.where(TYPE == 0, np.array(["CD14+ Mono", "CD14- Mono"])[BATCH], TYPE.astype(str))
    cg.correct(X, BATCH, labels)  # warnings are errors here


def test_a_factor_that_leaves_many_cells_alone_is_pointed_out():
    with pytest.warns(UserWarning, match="cell") as caught:
        cg.correct(X, BATCH, TYPE, {"day": (np.arange(80) % 30).astype(str)})
    assert "% of the cells have no other" in str(caught[0].message)


def test_the_order_of_batch_keys_does_not_matter():
    keys = pd.DataFrame({"run": BATCH, "lane": AGE % 2})
    model = cg.Cobra().fit(X, keys, TYPE)
    np.testing.assert_array_equal(
        model.transform(X, keys[["lane", "run"]], TYPE), model.transform(X, keys, TYPE)
    )
