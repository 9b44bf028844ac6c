import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import cobra_gpu as cg

GENES = 150


def simulated(layout, *, shift=0.7, size=70, seed=0):
    """A batch for each word, with a type for each letter. Types have their own means and co-expression."""
    rng = np.random.default_rng(seed)
    means, programs = ({t: rng.normal(size=shape) for t in "ABCD"} for shape in (GENES, (6, GENES)))
    parts, rows = [], []
    for batch, types in enumerate(layout.split()):
        offset = shift * rng.normal(size=GENES)
        for t in types:
            clean = means[t] + 0.2 * rng.normal(size=(size, 6)) @ programs[t] + rng.normal(size=(size, GENES))
            parts.append((clean + offset, clean))
            rows += [(f"b{batch}", t)] * size
    X, clean = map(np.concatenate, zip(*parts, strict=True))
    obs = pd.DataFrame(rows, columns=["batch", "type"]).rename(index=str)
    return ad.AnnData(X, obs, layers={"clean": clean})


def centred(X, groups):
    return X - pd.DataFrame(X).groupby(np.asarray(groups)).transform("mean").to_numpy()


def verdict(adata, after, **options):
    adata.layers["after"] = after
    return cg.metrics.compare(adata, "batch", after="after", **options).verdict


def types_found(adata, found, finding):
    return set(adata.obs[(found.cells == finding).to_numpy()].agg("".join, axis=1))


@settings(max_examples=6)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["ABC ABC", "ABC ABD", "AB ABC BCD"]),
    st.sampled_from([None, "type"]),
)
def test_the_true_correction_works_and_none_fails(seed, layout, label_key):
    adata = simulated(layout, shift=1, seed=seed)
    assert verdict(adata, adata.layers["clean"], label_key=label_key).outcome == "worked"
    assert verdict(adata, adata.X, label_key=label_key).outcome == "failed"


def test_one_type_left_unmixed_is_named():
    adata = simulated("ABC ABC", shift=1)
    after = np.where((adata.obs["type"] == "B").to_numpy()[:, None], adata.X, adata.layers["clean"])
    found = verdict(adata, after, label_key="type")
    assert types_found(adata, found, "unmixed") == {"b0B", "b1B"}
    assert str(found).splitlines() == [
        "The correction failed. "
        "33% of the cells (from 'b0', 'b1') did not mix with their counterparts in other batches.",
        "- 70 cells labelled 'B' of batch 'b0' did not mix with their counterparts in 'b1'.",
        "- 70 cells labelled 'B' of batch 'b1' did not mix with their counterparts in 'b0'.",
    ]
    unlabelled = verdict(adata, after)
    assert types_found(adata, unlabelled, "unmixed") == {"b0B", "b1B"}
    cells = adata[(adata.obs["type"] == "B") & (adata.obs["batch"] == "b0")]
    highest = adata.var_names[np.argmax(cells.X.mean(axis=0) - adata.X.mean(axis=0))]
    assert f"70 cells high in {highest}, " in unlabelled.details[0]


def test_a_few_cells_that_mixed_do_not_excuse_the_rest():
    adata = simulated("ABC ABC", shift=1, size=100)
    few = np.flatnonzero((adata.obs["type"] == "B") & (adata.obs["batch"] == "b1"))[:15]
    adata.X[few] += 1.5 * np.cos(np.arange(GENES))
    after = np.where((adata.obs["type"] == "B").to_numpy()[:, None], adata.X, adata.layers["clean"])
    after[few] = adata.layers["clean"][few] + (adata.X - adata.layers["clean"])[0]
    assert verdict(adata, after).outcome == "failed"


def test_a_small_fault_is_partial():
    adata = simulated("ABCD " * 4, shift=1, size=30)
    at_fault = (adata.obs["type"] == "B") & (adata.obs["batch"] == "b2")
    found = verdict(adata, np.where(at_fault.to_numpy()[:, None], adata.X, adata.layers["clean"]))
    assert found.outcome == "partly worked"
    assert types_found(adata, found, "unmixed") == {"b2B"}


def test_groups_of_batches_that_stay_apart_fail():
    adata = simulated("AB AB AB AB", shift=0, size=40)
    adata.X += np.outer(adata.obs["batch"] > "b1", np.random.default_rng(1).normal(size=GENES))
    assert verdict(adata, adata.X).outcome == "failed"


def test_labels_that_follow_the_batches_excuse_nothing():
    adata = simulated("ABC ABC", shift=1)
    adata.obs["cluster"] = adata.obs["batch"] + adata.obs["type"]
    assert verdict(adata, adata.X, label_key="cluster").outcome == "failed"
    assert verdict(adata, adata.layers["clean"], label_key="cluster").outcome == "worked"


def test_types_in_one_batch_must_stay_apart():
    adata = simulated("ABC ABD")
    assert types_found(adata, verdict(adata, adata.layers["clean"]), "own") == {"b0C", "b1D"}
    merged = adata.layers["clean"].copy()
    for onto, expected in [("D", {"b0C", "b1D"}), ("A", {"b0C", "b0A", "b1A"})]:
        target = adata.layers["clean"][adata.obs["type"] == onto].mean(axis=0)
        merged[adata.obs["type"] == "C"] += target - merged[adata.obs["type"] == "C"].mean(axis=0)
        found = verdict(adata, merged)
        assert found.outcome == "failed"
        assert types_found(adata, found, "merged") == expected


def test_batches_of_one_type_each():
    different, same = simulated("A B C"), simulated("A A A")
    assert verdict(different, centred(different.X, different.obs["batch"])).outcome == "failed"
    assert "share no population" in verdict(different, different.X).summary
    assert verdict(same, centred(same.X, same.obs["batch"])).outcome == "worked"
    assert verdict(same, same.X).outcome == "unclear"


def test_a_flattened_time_course_fails():
    rng = np.random.default_rng(0)
    time = np.concatenate([rng.uniform(start, start + 1, 150) for start in (0, 0.7, 1.4)])
    adata = ad.AnnData(np.outer(time, 3 * rng.normal(size=GENES)) + rng.normal(size=(450, GENES)))
    adata.obs["batch"] = np.repeat([0, 1, 2], 150)
    assert verdict(adata, centred(adata.X, adata.obs["batch"])).outcome == "failed"
    assert verdict(adata, adata.X).outcome == "worked"


def test_no_batch_effect_needs_no_correction():
    adata = simulated("AAAB ABBBC", shift=0)
    assert verdict(adata, adata.X).outcome == "worked"


@pytest.mark.parametrize("levels", [["healthy", "ill"], [20.0, 60.0]])
def test_a_preserved_covariate_may_set_batches_apart(levels):
    adata = simulated("AB AB AB AB", size=40)
    later = (adata.obs["batch"] > "b1").to_numpy()
    adata.obs["state"], effect = np.array(levels)[later * 1], np.outer(later, np.cos(np.arange(GENES)) * 2)
    adata.X += effect
    kept = adata.layers["clean"] + effect
    assert verdict(adata, kept, covariates="state").outcome == "worked"
    assert verdict(adata, kept).outcome == "failed"


def test_noise_is_not_taken_for_coexpression():
    adata = cg.datasets.case_control(1200, 500, case_share=0.3, n_types=2)
    cg.pp.cobra(adata, "batch", label_key="cell_type", covariates="condition")
    adata.uns["cobra"]["label_key"] = None
    assert cg.metrics.compare(adata).verdict.outcome == "worked"


def test_batches_too_small_to_judge_are_unclear():
    adata = simulated("AB " * 12, size=4)
    found = verdict(adata, adata.X)
    assert found.outcome == "unclear"
    assert found.cells.isna().all()


@pytest.mark.parametrize("name", ["pbmc_10x_chemistries", "mixology_3protocols"])
def test_real_data_fails_uncorrected_and_works_with_labels(real_data, name):
    adata = real_data(name)
    assert cg.metrics.compare(adata, "batch", before="X").verdict.outcome == "failed"
    cg.pp.cobra(adata, "batch", label_key="cell_type")
    assert cg.metrics.compare(adata).verdict.outcome == "worked"


def test_uncorrected_clusters_as_labels_fail(real_data):
    adata = real_data("pbmc_10x_chemistries")
    logs = cg.pp.normalize(adata, "batch", method="log", inplace=False)
    adata.obs["cluster"] = KMeans(12, random_state=0).fit_predict(PCA(30, random_state=0).fit_transform(logs))
    cg.pp.cobra(adata, "batch", label_key="cluster")
    assert cg.metrics.compare(adata).verdict.outcome == "failed"


def test_combat_on_sorted_types_fails(real_data):
    adata = real_data("kang_ctrl_donors")
    types = ["CD4 T cells", "CD14+ Monocytes", "B cells", "NK cells"]
    adata = adata[np.concatenate([np.flatnonzero(adata.obs["cell_type"] == t)[:300] for t in types])].copy()
    adata.obs["batch"] = adata.obs["cell_type"]
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    found = verdict(adata, np.nan_to_num(sc.pp.combat(adata, "batch", out=True)))
    assert found.outcome == "failed"
    assert "merged with cells of another kind" in found.summary


def test_the_corrections_own_clusters_do_not_excuse_a_merger():
    adata = simulated("A B C")
    adata.obs["pseudo_cell_type"] = adata.obs["label"] = "0"
    merged = centred(adata.X, adata.obs["batch"])
    assert verdict(adata, merged, label_key="label").outcome == "worked"
    assert verdict(adata, merged, label_key="pseudo_cell_type").outcome == "failed"
