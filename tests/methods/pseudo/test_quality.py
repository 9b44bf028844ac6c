"""The clusters are the types, also where batch and type are entangled."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import cobra_gpu as cg

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters of one batch")


def agreement(adata, **options):
    labels = cg.pp.pseudo_cell_types(adata, "batch", inplace=False, **options)
    return adjusted_rand_score(adata.obs["cell_type"], labels)


def layout(adata, types_by_batch):
    batch, types = (adata.obs[key].cat.codes for key in ("batch", "cell_type"))
    return adata[[kind in types_by_batch.get(level, ()) for level, kind in zip(batch, types, strict=True)]]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_first_simulation(seed):
    assert agreement(cg.datasets.cell_types(rng=seed), rng=seed) == 1


def test_a_batch_effect_larger_than_the_types_defeats_only_the_paper():
    rng = np.random.default_rng(0)
    batch, types = np.arange(600) % 2, np.arange(600) % 3
    X = (
        rng.normal(size=(600, 50))
        + 1.5 * rng.normal(size=(3, 50))[types]
        + 20 * rng.normal(size=(2, 50))[batch]
    )
    assert adjusted_rand_score(types, cg.Cobra().fit(X, batch).labels_) == 1
    with pytest.warns(UserWarning, match="clusters of one batch|nothing was corrected"):
        assert adjusted_rand_score(batch, cg.Cobra(flavor="paper").fit(X, batch).labels_) == 1


def test_one_population_is_one_cluster():
    adata = cg.datasets.case_control(1000, 300, de_share=0)
    assert cg.pp.pseudo_cell_types(adata, "batch", inplace=False).nunique() == 1


def test_many_types_of_uneven_size_in_many_batches():
    rng = np.random.default_rng(0)
    batch, shares = rng.integers(100, size=15_000), 0.8 ** np.arange(20)
    types = rng.choice(20, 15_000, p=shares / shares.sum())
    X = (
        rng.normal(size=(15_000, 80))
        + 1.5 * rng.normal(size=(20, 80))[types]
        + rng.normal(size=(100, 80))[batch]
    )
    labels = cg.Cobra().fit(X, batch).labels_
    assert adjusted_rand_score(types, labels) > 0.99
    common = np.flatnonzero(np.bincount(types) > 0.01 * len(types))
    assert len({np.bincount(labels[types == kind]).argmax() for kind in common}) == len(common)


@pytest.mark.parametrize("orthogonalize", [True, False])
def test_a_covariate_stays_in_the_scores(orthogonalize):
    adata = cg.datasets.case_control(1000, 500, case_share=0.2)
    cg.pp.pseudo_cell_types(adata, "batch", covariates="condition", orthogonalize=orthogonalize)
    table = pd.crosstab(adata.obs["pseudo_cell_type"], adata.obs["condition"])
    assert len(table) == 2
    assert table.max().sum() == 1000


def test_a_numeric_covariate_stays_in_the_scores_too():
    rng, batch = np.random.default_rng(0), np.arange(800) % 4
    dose = batch // 2 * 2.5
    X = rng.normal(size=(800, 40)) + np.outer(dose, rng.normal(size=40)) + rng.normal(size=(4, 40))[batch] / 2
    assert len(set(cg.Cobra().fit(X, batch).labels_)) == 1
    assert adjusted_rand_score(batch // 2, cg.Cobra().fit(X, batch, covariates={"dose": dose}).labels_) == 1


@pytest.mark.parametrize("batches", list(permutations(range(3))))
@pytest.mark.parametrize("lines", list(combinations(range(3), 2)))
def test_the_papers_cell_line_layout(real_data, batches, lines):
    adata = layout(
        real_data("mixology_3protocols"), dict(zip(batches, [lines[:1], lines[1:], lines], strict=True))
    )
    assert agreement(adata) > 0.95


@pytest.mark.parametrize("lines", list(permutations(range(3))))
def test_lines_in_one_batch_each_stay_apart(real_data, lines):
    shared, first, second = lines
    adata = layout(real_data("mixology_3protocols"), {0: (shared, first), 1: (shared, second)})
    labels = cg.pp.pseudo_cell_types(adata, "batch", inplace=False)
    assert pd.crosstab(labels, adata.obs["cell_type"]).max(axis=1).sum() > 0.99 * adata.n_obs


def test_dendritic_types_in_one_batch_each_stay_apart(real_data):
    adata = real_data("dendritic_lognorm")
    presence = pd.crosstab(adata.obs["cell_type"], adata.obs["batch"]) > 0
    first, second = (adata.obs["cell_type"] == name for name in presence.index[presence.sum(axis=1) == 1])
    before, after = adata.X.toarray(), cg.pp.cobra(adata, "batch", inplace=False)
    distances = [np.linalg.norm(X[first].mean(axis=0) - X[second].mean(axis=0)) for X in (before, after)]
    assert distances[1] > 0.9 * distances[0]
