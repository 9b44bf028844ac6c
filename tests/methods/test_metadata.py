"""Labels and covariates as users hold them."""

import numpy as np
import pandas as pd
import pytest

import cobra_gpu as cg
from tests import oracles

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 6))
BATCH, TYPE, AGE = rng.integers(2, size=80), rng.integers(3, size=80), rng.integers(20, 80, size=80)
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
        (
            (BATCH, pd.Series(holed(TYPE, np.nan), name="kind")),
            ValueError,
            "'kind' has a missing value for 2",
        ),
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
