import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import cobra_gpu as cg
from tests.methods.scpls import cases
from tests.methods.scpls.cases import simulate
from tests.oracles import assert_near

TARGETS, CONTROLS = (np.maximum(np.rint(values), 0) for values in simulate())


@pytest.fixture(scope="module")
def expected():
    return cg.ScPLS(device="cpu").fit_transform(TARGETS, CONTROLS)


@pytest.mark.parametrize(("dtype", "share"), [("float64", 1e-8), ("float32", 1e-5)])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_parity(tier, expected, container, dtype, share):
    model = cg.ScPLS(device=tier)
    result = model.fit_transform(container(TARGETS.astype(dtype)), container(CONTROLS.astype(dtype)))
    assert (model.n_confounders_, model.n_factors_) == (2, 3)
    assert result.dtype == dtype
    assert_near(result, expected, share)


@pytest.mark.parametrize("numbers", [(None, None), (2, 1), (3, 6)], ids=["search", "too few", "too many"])
@pytest.mark.filterwarnings("ignore:scPLS did not converge", "ignore:The controls predict only")
def test_parity_of_every_output_with_many_cells(tier, numbers):
    targets, controls = simulate(900, 30)
    on_cpu, on_tier = (cg.ScPLS(*numbers, max_iter=40, device=device) for device in ("cpu", tier))
    result = on_tier.fit_transform(tier.asarray(targets), tier.asarray(controls))
    assert tier.owns(result)
    assert_near(tier.to_host(result), on_cpu.fit_transform(sp.csr_array(targets), controls), 1e-8)
    for name in ("confounders_", "factors_", "confounder_loadings_", "noise_", "log_likelihood_"):
        assert_near(getattr(on_tier, name), getattr(on_cpu, name), 1e-8)


def test_two_runs_give_the_same_bits(expected):
    np.testing.assert_array_equal(cg.ScPLS(device="cpu").fit_transform(TARGETS, CONTROLS), expected)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def untidy(values):
    """Each entry in two halves, backwards, with the zeros stored and 64-bit indices."""
    n_cells, n_genes = values.shape
    genes = np.tile(np.arange(n_genes, dtype=np.int64)[::-1], 2 * n_cells)
    halves = np.tile(values[:, ::-1] / 2, 2).ravel()
    return sp.csr_array((halves, genes, np.arange(n_cells + 1) * 2 * n_genes), values.shape)


CONTAINERS = {
    "csc": sp.csc_matrix,
    "coo": sp.coo_array,
    "untidy": untidy,
    "fortran": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "float16": lambda values: values.astype(np.float16),
    "uint8": lambda values: values.astype(np.uint8),
    "matrix": lambda values: sp.csr_matrix(values).todense(),
    "frame": lambda values: pd.DataFrame(values, index=np.arange(len(values))[::-1]),
    "list": np.ndarray.tolist,
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_any_container_gives_the_same_result_and_is_not_changed(expected, name):
    inputs = CONTAINERS[name](TARGETS), CONTAINERS[name](CONTROLS)
    before = pickle.dumps(inputs)
    result = cg.ScPLS().fit_transform(*inputs)
    assert_near(result, expected, 1e-8 if result.dtype == np.float64 else 1e-5)
    assert pickle.dumps(inputs) == before


def test_dask_stays_lazy():
    expected = cg.ScPLS(2, 3).fit_transform(TARGETS, CONTROLS)
    result = cg.ScPLS(2, 3).fit_transform(da.from_array(TARGETS, chunks=(70, 40)), sp.csr_array(CONTROLS))
    assert isinstance(result, da.Array)
    assert_near(result.compute(), expected, 1e-8)


def test_the_fit_makes_no_dense_or_square_matrix():
    rng, stored = np.random.default_rng(0), 180_000
    values = sp.csr_array(
        (rng.random(stored), (rng.integers(6000, size=stored), rng.integers(6010, size=stored)))
    )
    targets, controls, model = values[:, 10:], values[:, :10], cg.ScPLS(1, 1, tol=10)
    model.fit(targets, controls)  # the kernels are compiled here
    tracemalloc.start()
    try:
        model.fit(targets, controls)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6000 * 6000  # a byte per entry


def test_constant_genes_pass_through_and_change_nothing(expected):
    constants = np.tile([0, 3.7, -1e6 / 3], (len(TARGETS), 1))
    model = cg.ScPLS()
    result = model.fit_transform(np.hstack([constants, TARGETS]), np.hstack([CONTROLS, constants]))
    np.testing.assert_array_equal(result[:, :3], constants)
    assert_near(result[:, 3:], expected, 1e-10)
    np.testing.assert_allclose(model.variance_shares_.sum(axis=1), [0] * 3 + [1] * 60)


def test_a_large_offset_moves_only_the_mean(expected):
    assert_near(cg.ScPLS().fit_transform(TARGETS + 1e3, CONTROLS - 1e3) - 1e3, expected, 1e-8)


def test_duplicate_and_empty_cells_give_finite_values():
    targets, controls = (
        np.vstack([np.tile(values[:8], (100, 1)), 0 * values[:2]]) for values in (TARGETS, CONTROLS)
    )
    with pytest.warns(UserWarning, match="did not converge"):
        assert np.isfinite(cg.ScPLS(max_iter=5, tol=0).fit_transform(targets, controls)).all()


def test_new_cells_are_corrected_with_the_fitted_model():
    model = pickle.loads(pickle.dumps(cg.ScPLS(2, 3).fit(TARGETS[:100], CONTROLS[:100])))
    means = np.hstack([CONTROLS, TARGETS])[:100].mean(axis=0)
    for cells in (slice(100, None), slice(110, 111)):
        oracle = cases.corrected(model, TARGETS[cells], CONTROLS[cells], means)
        assert_near(model.transform(TARGETS[cells], CONTROLS[cells]), oracle, 1e-12)


def spoiled(values, value):
    values = values.copy()
    values[7, 2] = value
    return values


@pytest.mark.parametrize(
    ("options", "targets", "controls", "message"),
    [
        ({}, spoiled(TARGETS, np.nan), CONTROLS, "cell 7 has nan for gene 2"),
        ({}, TARGETS, sp.csr_array(spoiled(CONTROLS, np.inf)), "cell 7 has inf for gene 2"),
        ({}, pd.DataFrame(spoiled(TARGETS, np.nan)).rename(index="c{}".format), CONTROLS, "cell 'c7'"),
        ({}, TARGETS, CONTROLS[:, :0], "No controls"),
        ({}, TARGETS, CONTROLS * 0, "Every control gene is constant"),
        ({}, TARGETS * 0, CONTROLS, "Every target gene is constant"),
        ({}, TARGETS, CONTROLS[:100], "targets has 120 cells, but controls has 100"),
        ({}, TARGETS.T, CONTROLS.T, "transposed"),
        ({}, TARGETS[:10], CONTROLS[:10], "10 cells are too few"),
        ({"n_confounders": 13}, TARGETS, CONTROLS, "controls can carry at most 12"),
        (
            {"n_confounders": 2, "n_factors": 1, "max_iter": 5},
            TARGETS,
            CONTROLS[:, [0, 0, 0]],
            "carry at most 1",
        ),
        ({"n_factors": 61}, TARGETS, CONTROLS, "only 60 target genes"),
        ({"n_confounders": 2, "n_factors": 7}, TARGETS[:10], CONTROLS[:10], "at least 11 cells"),
        ({"n_confounders": -1}, TARGETS, CONTROLS, "n_confounders= must be a whole number of at least 0"),
        ({"n_factors": 1.5}, TARGETS, CONTROLS, "n_factors= must be a whole number"),
        ({"method": "EM"}, TARGETS, CONTROLS, "method= must be"),
        ({"method": "pca", "n_factors": 2}, TARGETS, CONTROLS, "no biological factors"),
        ({"tol": np.nan}, TARGETS, CONTROLS, "tol= must be"),
    ],
)
def test_bad_input_is_refused_by_its_cause(options, targets, controls, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cg.ScPLS(**options).fit(targets, controls)


def test_transform_refuses_what_was_not_fitted():
    targets = pd.DataFrame(TARGETS).add_prefix("gene")
    with pytest.raises(ValueError, match="not been fitted"):
        cg.ScPLS().transform(targets, CONTROLS)
    model = cg.ScPLS(2, 3).fit(targets, CONTROLS)
    with pytest.raises(ValueError, match="controls has 11 genes, but 12"):
        model.transform(targets, CONTROLS[:, 1:])
    with pytest.raises(ValueError, match="'gene59', but 'gene0'"):
        model.transform(targets.iloc[:, ::-1], CONTROLS)
    with pytest.raises(ValueError, match="NaN or infinity"):
        model.transform(targets, spoiled(CONTROLS, np.nan))


def test_scikit_learn_can_clone_it():
    model = cg.ScPLS(2, 3, tol=1e-3, rng=5).fit(TARGETS, CONTROLS)
    twin = clone(model)
    assert twin.get_params() == model.get_params()
    assert not hasattr(twin, "noise_")
    assert twin.set_params(n_factors=4).fit(TARGETS, CONTROLS).n_factors_ == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk_size": 9}, "chunk_size= has no effect"),
        ({"n_confounders": 2, "n_factors": 3, "max_factors": 9}, "max_factors= has no effect"),
        ({"n_confounders": 2, "method": "pca", "tol": 1, "rng": 3}, "^tol= has no effect"),
    ],
)
def test_an_option_with_no_effect_warns_at_the_callers_line(options, message):
    with pytest.warns(UserWarning, match=message) as caught:
        cg.ScPLS(**options).fit(TARGETS, CONTROLS)
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.gpu
@pytest.mark.software_driver
@pytest.mark.parametrize("n_targets", [300, 1500], ids=["by the square", "by passes"])
@pytest.mark.filterwarnings("ignore:The controls predict only")
def test_a_slow_fit_waits_little_and_uploads_the_data_once(n_targets):
    from tests.tiers import software

    targets, controls = simulate(300, n_targets, 20, 2, 6)  # too few factors are fitted, which is slowest
    cg.ScPLS(1, 2, max_iter=1, tol=9, device="cuda").fit(targets, controls)  # the probe runs only once
    tallies = []
    for place in (np.asarray, pytest.importorskip("cupy").asarray):
        inputs = place(targets), place(controls)
        with software.counting() as tally:
            cg.ScPLS(1, 2, device="cuda").fit_transform(*inputs)
        tallies.append(tally)
    assert tallies[1]["waits"] <= 300
    assert tallies[0]["uploaded"] - tallies[1]["uploaded"] < 1.1 * (targets.nbytes + controls.nbytes)
