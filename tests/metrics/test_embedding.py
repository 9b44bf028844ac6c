import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score, silhouette_samples, silhouette_score

from cobra_gpu import metrics

# From scib-metrics 0.6.1, which computes in float32.
SCIB = {"silhouette_label": 0.651724, "silhouette_batch": 0.840713, "pcr": 0.262684}


def cloud():
    """Three types in three batches, the last type in one batch. No random draws, so the values never change."""
    index = np.arange(240)
    cell_type = index % 3
    batch = index // 3 % 3 * (cell_type != 2)
    noise = np.sin(np.outer(index + 1, np.arange(1, 7)) ** 1.5)
    return (
        noise + 2 * np.eye(6)[cell_type] + 0.8 * (1 + cell_type[:, None]) * np.eye(6)[3 + batch],
        batch,
        cell_type,
    )


def in_scib_terms():
    points, batch, cell_type = cloud()
    return {
        "silhouette_label": (metrics.asw(points, cell_type) + 1) / 2,
        "silhouette_batch": 1 - metrics.batch_asw(points, batch, cell_type),
        "pcr": metrics.pcr(points, batch),
    }


def test_equals_the_recorded_values_of_scib_metrics():
    assert in_scib_terms() == pytest.approx(SCIB, abs=1e-5)


def test_equals_scib_metrics():
    scib = pytest.importorskip("scib_metrics", reason="scib-metrics is not installed")
    points, batch, cell_type = cloud()
    theirs = {
        "silhouette_label": scib.silhouette_label(points, cell_type),
        "silhouette_batch": scib.silhouette_batch(points, cell_type, batch),
        "pcr": scib.utils.principal_component_regression(points, batch, categorical=True),
    }
    assert in_scib_terms() == pytest.approx(theirs, abs=1e-5)
    assert metrics.ari(points[:, :3], cell_type) == pytest.approx(
        scib.nmi_ari_cluster_labels_kmeans(points[:, :3], cell_type)["ari"], abs=0.02
    )


@given(seed=st.integers(0, 10**6), n_cells=st.integers(20, 60), n_levels=st.integers(2, 6))
def test_silhouettes_equal_scikit_learn(seed, n_cells, n_levels):
    rng = np.random.default_rng(seed)
    batch, groups = rng.permutation(n_cells) % n_levels, rng.integers(3, size=n_cells)
    points = rng.normal(size=(n_cells, 4)) + batch[:, None]
    assert metrics.asw(points, batch) == pytest.approx(silhouette_score(points, batch))
    widths = [
        np.abs(silhouette_samples(points[groups == group], batch[groups == group])).mean()
        for group in range(3)
        if 1 < len(set(batch[groups == group])) < np.sum(groups == group)
    ]
    assert metrics.batch_asw(points, batch, groups) == pytest.approx(np.mean(widths))


def test_pcr_is_the_variance_weighted_r2_of_the_components():
    points, batch, _ = cloud()
    pca, design = PCA(4).fit(points), np.eye(3)[batch, 1:]
    scores = pca.transform(points)
    r2 = [LinearRegression().fit(design, column).score(design, column) for column in scores.T]
    assert metrics.pcr(scores, batch) == pytest.approx(np.average(r2, weights=pca.explained_variance_))


def test_pcr_within_groups_is_the_partial_r2():
    points, batch, cell_type = cloud()
    reduced, full = (
        np.sum((points - design @ np.linalg.lstsq(design, points)[0]) ** 2)
        for design in (np.eye(3)[cell_type], np.eye(9)[3 * cell_type + batch])
    )
    assert metrics.pcr(points, batch, cell_type) == pytest.approx(1 - full / reduced)


def test_ari_equals_scikit_learn():
    points, _, cell_type = cloud()
    labels = np.where(np.arange(240) < 40, 0, cell_type)
    clusters = KMeans(3, n_init=10, random_state=0).fit_predict(points + 3 * np.eye(6)[cell_type])
    expected = adjusted_rand_score(labels, clusters)
    assert 0.5 < expected < 0.9
    assert metrics.ari(points + 3 * np.eye(6)[cell_type], labels) == pytest.approx(expected)


@pytest.mark.parametrize("score", [metrics.asw, metrics.batch_asw])
def test_a_sample_is_seeded_and_close(score):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], 1000)
    points = rng.normal(size=(2000, 3)) + 2 * labels[:, None]
    first, again, other = (score(points, labels, max_cells=400, rng=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert first == pytest.approx(score(points, labels), abs=0.03)


@pytest.mark.parametrize("score", [metrics.asw, metrics.batch_asw, metrics.pcr, metrics.ari])
class TestEveryScore:
    def test_the_encoding_of_the_labels_does_not_matter(self, score):
        points, batch, _ = cloud()
        named = pd.Series(
            pd.Categorical.from_codes(batch, ["z", "NA", "a", "unused"]), index=np.arange(240)[::-1]
        )
        assert score(pd.DataFrame(points), named) == pytest.approx(score(points, batch))

    def test_bad_input_is_named(self, score):
        points, batch, _ = cloud()
        with pytest.raises(ValueError, match="239 values.*240 cells"):
            score(points, batch[1:])
        with pytest.raises(ValueError, match="missing value for 1 of"):
            score(points, [None, *batch[1:]])
        with pytest.raises(ValueError, match="NaN"):
            score(points * np.nan, batch)


@pytest.mark.parametrize("score", [metrics.asw, metrics.batch_asw, metrics.ari])
def test_one_level_has_no_score(score):
    assert np.isnan(score(cloud()[0], np.zeros(240)))
