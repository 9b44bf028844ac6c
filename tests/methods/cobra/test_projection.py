"""The correction against a dense least-squares oracle and the authors' R package, on every tier."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import assume, given
from hypothesis import strategies as st

import cobra_gpu as cg
from tests import oracles

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REFERENCE = Path(__file__).parents[2] / "reference"

COVARIATES = {
    "factor": lambda rng, batch: rng.choice(["case", "control"], len(batch)),
    "wide factor": lambda rng, batch: rng.choice(list("pqrst"), len(batch)),
    "nested factor": lambda rng, batch: np.where(batch % 2, "odd", "even"),
    "constant factor": lambda rng, batch: np.full(len(batch), "same"),
    "slope": lambda rng, batch: rng.normal(50, 10, len(batch)),
    "coarse slope": lambda rng, batch: rng.integers(0, 3, len(batch)),
    "nested slope": lambda rng, batch: 0.1 * batch + 0.7,
    "constant slope": lambda rng, batch: np.full(len(batch), 0.1),
}


@st.composite
def designs(draw):
    """Uneven groups, so that many are empty or hold one cell."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_cells = draw(st.integers(8, 90))
    batch, cell_type = (
        rng.choice(n, n_cells, p=rng.dirichlet(np.ones(n)))
        for n in draw(st.tuples(st.integers(1, 5), st.integers(1, 4)))
    )
    kinds = draw(st.lists(st.sampled_from(sorted(COVARIATES)), max_size=4))
    covariates = {f"{kind} {i}": COVARIATES[kind](rng, batch) for i, kind in enumerate(kinds)}
    X = (rng.normal(size=(n_cells, 5)) + batch[:, None]) * (rng.random((n_cells, 5)) < 0.6)
    return X.astype(draw(st.sampled_from([np.float32, np.float64]))), batch, cell_type, covariates


@given(designs(), st.booleans(), st.booleans())
def test_equals_the_projection(tier, design, sparse, keep_singletons):
    X, *metadata = design
    result = cg.correct(
        scipy.sparse.csr_array(X) if sparse else X,
        *metadata,
        orthogonalize=True,
        keep_singletons=keep_singletons,
        device=tier,
    )
    assert result.dtype == X.dtype
    oracles.assert_parity(
        result, oracles.cobra(X, *metadata, orthogonalize=True, keep_singletons=keep_singletons), X
    )


@given(designs())
def test_within_batch_estimator_equals_its_definition(tier, design):
    X, *metadata = design
    model = cg.Cobra(orthogonalize=False, device=tier).fit(*design)
    assume(not (model.contrasts_["nested"] & np.isfinite(model.contrasts_["variance_inflation"])).any())
    oracles.assert_parity(model.transform(*design), oracles.cobra(X, *metadata, orthogonalize=False), X)


@given(
    designs(),
    st.lists(st.sampled_from(["crossed", "coarser", "finer", "confounded"]), min_size=1, max_size=2),
    st.booleans(),
)
def test_several_batch_keys_add_up(tier, design, kinds, orthogonalize):
    X, batch, *others = design
    draws = np.random.default_rng(len(X)).integers(3, size=(2, len(X)))
    layouts = {
        "crossed": draws[0],
        "coarser": batch // 2,
        "finer": 2 * batch + draws[1] % 2,
        "confounded": np.where(draws[0] + draws[1] == 0, 1 - batch % 2, batch % 2),
    }
    keys = {"donor": batch} | {kind: layouts[kind] for kind in kinds}
    model = cg.Cobra(orthogonalize=orthogonalize, device=tier)
    result = model.fit_transform(X, pd.DataFrame(keys), *others)
    assume(not (model.contrasts_["nested"] & np.isfinite(model.contrasts_["variance_inflation"])).any())
    oracles.assert_parity(result, oracles.cobra(X, keys, *others, orthogonalize=orthogonalize), X)
    oracles.assert_parity(model.transform(X, keys, *others), result, X)


@given(designs())
def test_correcting_twice_changes_nothing(design):
    X, *metadata = design
    once = cg.correct(X.astype(np.float64), *metadata, keep_singletons=False)
    oracles.assert_parity(cg.correct(once, *metadata, keep_singletons=False), once, X)


@pytest.mark.parametrize(
    "case",
    [
        "batch_only",
        "disease",
        "type",
        "type+disease",
        "type+age",
        "type+disease+age",
        "type_isolated",
        "type_absent",
    ],
)
def test_equals_the_r_package(tier, case):
    cells = pd.read_csv(REFERENCE / "cobra_input.csv")
    expected = pd.read_csv(REFERENCE / "cobra_r_output.csv", index_col="case").loc[case]
    terms = case.split("+")
    cell_type = cells[terms[0]] if case.startswith("type") else np.zeros(len(cells))
    X = cells[expected.columns]
    result = cg.correct(
        X,
        cells["batch"],
        cell_type,
        cells[[t for t in terms if t in ("disease", "age")]],
        orthogonalize=True,
        device=tier,
    )
    oracles.assert_parity(result, expected, X)
