"""What is kept, and what the user is told, when the design is awkward."""

import warnings

import numpy as np
import pytest

import cobra_gpu as cg
from tests import oracles

pytestmark = pytest.mark.filterwarnings("error")


def experiment(cases_per_batch, size=1000, effect=1.0, shift=3.0):
    batch = np.repeat(np.arange(len(cases_per_batch)), size)
    case = np.concatenate([np.arange(size) < cases for cases in cases_per_batch])
    X = np.random.default_rng(0).normal(size=(len(batch), 4)) + (effect * case + shift * batch)[:, None]
    return X, batch, np.full(len(batch), "T"), {"disease": np.where(case, "case", "control")}


def contrast(X, data):
    case = data[3]["disease"] == "case"
    return X[case].mean(axis=0) - X[~case].mean(axis=0)


def test_the_published_method_keeps_a_confounded_contrast_and_says_how_much_the_batches_explain():
    data = experiment([100, 900])
    with pytest.warns(UserWarning, match="'disease' is unevenly spread.*64%"):
        model = cg.Cobra(orthogonalize=True).fit(*data)
    np.testing.assert_allclose(contrast(model.transform(*data), data), contrast(data[0], data))
    (row,) = model.contrasts_.itertuples()
    assert (row.batch_share, row.variance_inflation, row.nested) == pytest.approx((0.64, 1 / 0.36, False))


def test_the_default_recovers_it():
    data = experiment([100, 900])
    np.testing.assert_allclose(contrast(cg.correct(*data), data), 1.0, atol=0.2)


def test_in_a_balanced_design_the_estimators_agree_silently():
    data = experiment([300, 300])
    oracles.assert_parity(cg.correct(*data, orthogonalize=True), cg.correct(*data), data[0])


def test_a_slight_imbalance_of_many_cells_is_reported():
    with pytest.warns(UserWarning, match="up to 0.64%"):
        cg.correct(*experiment([1150, 1350], size=2500), orthogonalize=True)


def test_chance_imbalance_in_a_small_type_is_not_reported():
    assert cg.Cobra().fit(*experiment([2, 4], size=6)).contrasts_["batch_share"].item() > 0.1


@pytest.mark.parametrize("orthogonalize", [True, False])
@pytest.mark.parametrize("size", [2, 50])
def test_a_nested_covariate_is_kept_and_named(orthogonalize, size):
    data = experiment([0, 0, size], size=size)
    message = r"'disease' is nested in 'batch' \('control' in '0', '1', 'case' in '2'\).*left uncorrected"
    with pytest.warns(UserWarning, match=message):
        result = cg.correct(*data, orthogonalize=orthogonalize)
    oracles.assert_parity(result, oracles.cobra(*data), data[0])


def test_a_nested_slope_is_named():
    X, batch, cell_type, _ = experiment([0, 0, 0])
    with pytest.warns(UserWarning, match="'age' is nested in 'batch'"):
        cg.correct(X, batch, cell_type, {"age": 0.1 * batch**2})


def test_one_bridging_cell_is_treated_as_nested():
    data = experiment([1, 1000])
    with pytest.warns(UserWarning, match="nearly nested.* 501 times the variance"):
        result = cg.correct(*data, orthogonalize=False)
    oracles.assert_parity(result, oracles.cobra(*data, orthogonalize=True), data[0])


def test_one_batch_has_nothing_to_correct():
    data = experiment([500])
    with pytest.warns(UserWarning, match="only one batch"):
        oracles.assert_parity(cg.correct(*data), data[0], data[0])


def test_types_that_are_the_batches_leave_nothing_to_correct():
    X, batch, *_ = experiment([0, 0])
    with pytest.warns(UserWarning, match="No cell type is found in more than one"):
        oracles.assert_parity(cg.correct(X, batch, batch + 1), X, X)


def test_a_singleton_keeps_its_values_unless_asked():
    X, batch, cell_type = np.array([[1.0], [3.0], [11.0]]), ["a", "a", "b"], ["T"] * 3
    model = cg.Cobra().fit(X, batch, cell_type)
    assert model.n_singletons_ == 1
    np.testing.assert_allclose(model.transform(X, batch, cell_type).ravel(), [4, 6, 11])
    np.testing.assert_allclose(cg.correct(X, batch, cell_type, keep_singletons=False).ravel(), [4, 6, 5])


def test_a_large_table_is_solved_in_tiles(tier, monkeypatch):
    monkeypatch.setattr("cobra_gpu.methods.cobra.effects.TILE_VALUES", 1)
    rng = np.random.default_rng(0)
    X, batch, cell_type = rng.normal(size=(60, 37)), rng.integers(2, size=60), rng.integers(2, size=60)
    covariates = {"sex": rng.choice(["f", "m"], 60), "age": rng.normal(size=60)}
    with warnings.catch_warnings(action="ignore"):
        result = cg.correct(X, batch, cell_type, covariates, device=tier)
    oracles.assert_parity(result, oracles.cobra(X, batch, cell_type, covariates), X)


def test_a_nested_covariate_does_not_implicate_the_others():
    X, batch, cell_type, covariates = experiment([0, 0, 1000])
    rng = np.random.default_rng(0)
    covariates |= {"sex": rng.choice(["f", "m"], 3000), "age": rng.normal(size=3000)}
    with pytest.warns(UserWarning, match="'disease' is nested") as warned:
        contrasts = cg.Cobra().fit(X, batch, cell_type, covariates).contrasts_.set_index("covariate")
    assert len(warned) == 1
    assert contrasts["nested"].to_dict() == {"disease": True, "sex": False, "age": False}
