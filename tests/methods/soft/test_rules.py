"""Each rule of the soft model, on a simulation that goes wrong with that rule switched off.

A case returns its error: mostly the part of a batch effect that is left, or of a distance that is lost.
"""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import cobra_gpu as cg
from cobra_gpu.methods.soft import clustering, effects, families, frame, populations, weights
from tests.methods.soft.cases import N_GENES, direction, draw, gap

pytestmark = pytest.mark.filterwarnings("ignore:.*clusters of one batch")


def left(X, clean, batch, types, labels=None):
    """The part of the last type's batch effect that is left."""
    sides = (types == types.max()) & (batch == 0), (types == types.max()) & (batch == 1)
    return gap(cg.correct(X, batch, labels) - clean, *sides) / gap(X - clean, *sides)


def lost(X, clean, batch, types):
    """The part of the distance between the last two types that is lost."""
    sides = types == types.max(), types == types.max() - 1
    return 1 - gap(cg.correct(X, batch), *sides) / gap(clean, *sides)


def mislabelled(adata):
    labels = cg.pp.pseudo_cell_types(adata, "batch", inplace=False)
    return 1 - adjusted_rand_score(adata.obs["cell_type"], labels)


def most_labels(types):
    return np.where(np.arange(len(types)) % 10, types.astype(str), "unknown")


def batches_without_an_effect():
    X, _, batch, _ = draw([[100, 200, 150], [200, 100, 0]], offset=0)
    return np.std(cg.correct(X, batch) - X) * np.sqrt(100)  # in standard errors of the smallest group


def a_type_in_one_batch():
    X, clean, batch, types = draw([[200, 200, 100], [200, 200, 0]], offset=0.5)
    return gap(cg.correct(X, batch) - clean, types == 2, types < 2) / gap(X - clean, types == 2, types < 2)


def time_windows():
    X, _, batch, _ = draw([[300]] * 3, offset=0.2)
    time = batch / 4 + np.random.default_rng(1).uniform(0, 0.5, len(batch))
    X += 2 * np.outer(time, slope := direction(2))
    before, after = (gap(each @ slope[:, None], batch == 0, batch == 2) for each in (X, cg.correct(X, batch)))
    return 1 - after / before


def sorted_types():
    return lost(*draw([[300, 0], [0, 300]], shape=0.3, offset=0))


def sorted_types_with_subtypes():
    X, _, batch, subtypes = draw([[200, 200], [200, 200]], offset=0, apart=0)
    axes = np.stack([direction(3), 0.4 * direction(3) + 0.9 * direction(4)])
    X += 2 * np.stack([direction(1), direction(2)])[batch] + axes[batch] * subtypes[:, None] / 2
    return lost(X, X, batch, batch)


def one_type_with_a_large_effect():
    return left(*draw([[300], [300]], shape=0.3, offset=1))


def two_shared_types_with_a_large_effect():
    return left(*draw([[200, 200], [200, 200]], offset=3))


def many_shared_types_with_a_large_effect():
    return left(*draw([[60] * 15] * 2, offset=1))


def a_sorted_type_beside_many_others():
    return lost(*draw([[200] * 14 + [0], [0] * 14 + [300]], shape=0.3))


def many_small_batches(seed=2):
    X, clean, batch, _ = draw([[5] * 12] * 100, seed=seed)
    return np.std(cg.correct(X, batch) - clean) * np.sqrt(60)  # in standard errors of a batch's mean


def the_papers_first_simulation():
    return mislabelled(cg.datasets.cell_types(1500, 500))


def unlike_types_in_one_batch_each():
    return lost(*draw([[200, 200, 0], [200, 0, 200]], shape=0.3, seed=2))


def like_types_that_share_a_batch():
    return lost(*draw([[200, 200, 0], [0, 200, 200]], apart=0.5))


def an_effect_and_a_shape_per_type_and_batch():
    X, _, batch, types = draw([[150] * 4] * 2, interaction=0.6)
    X[batch == 1] *= np.exp(direction(3) / 2)
    return left(X, 0, batch, types)


def a_deeper_batch():
    X, _, batch, types = draw([[200] * 4] * 2, apart=0.4)
    X += np.random.default_rng(2).normal(size=(4, N_GENES))[types] * np.where(batch, 2.5, 1)[:, None]
    return left(X, 0, batch, types)


def a_type_of_one_donor():
    return lost(*draw([[40, 0, 70]] + [[50, 15, 0]] * 29, apart=0.5, offset=0.25, shape=0.3))


def batches_of_one_type_and_a_mixed_one():
    return lost(*draw([[300, 0, 0], [0, 0, 300], [150, 150, 150]], shape=0.3))


def subtypes_of_distant_types():
    X, _, batch, types = draw([[100] * 6] * 2, apart=0.4)
    X += 2 * np.random.default_rng(1).normal(size=(3, N_GENES))[types // 2]
    return 1 - adjusted_rand_score(types // 2, cg.Cobra().fit(X, batch).labels_)


def types_that_overlap_in_noise():
    return mislabelled(cg.datasets.atlas(2000, 300))


def labels_across_a_huge_effect():
    X, clean, batch, types = draw([[150] * 3] * 2, interaction=2, apart=0.5, shape=0.3)
    return left(X, clean, batch, types, most_labels(types))


def subtypes_under_one_label():
    X, clean, batch, types = draw([[150] * 4] * 2, interaction=0.4, apart=0.6)
    return left(X, clean, batch, types, most_labels(types // 2))


RULES = [  # a case, the error that parts right from wrong, and what switches the rule off
    (batches_without_an_effect, 0.2, effects.Sizes, "measured", lambda *_: effects.Sizes(1.0, 1.0)),
    (a_type_in_one_batch, 0.25, effects, "OFFSET", (0.0, 0.0)),
    (time_windows, 0.1, populations, "BOUND", 1e9),
    (sorted_types, 0.1, clustering, "families", lambda sample, *_: 0 * sample.sizes),
    (sorted_types_with_subtypes, 0.1, clustering, "DISTINCT", 0.0),
    (one_type_with_a_large_effect, 0.2, families, "_matches", lambda *_: False),
    (two_shared_types_with_a_large_effect, 0.1, families, "_present", lambda n: n < 0),
    (many_shared_types_with_a_large_effect, 0.1, families, "_present", lambda n: n > 0.1 * n.sum(1)[:, None]),
    (a_sorted_type_beside_many_others, 0.1, families, "_are_several", lambda _, found: np.ptp(found) > 0),
    (many_small_batches, 1.2, frame, "chance_factor", lambda _: 1.0),
    (the_papers_first_simulation, 0.01, populations, "EQUAL_SHAPES", 2.0),
    (unlike_types_in_one_batch_each, 0.1, populations, "EQUAL_SHAPES", 0.0),
    (like_types_that_share_a_batch, 0.1, populations, "APART", 1e9),
    (an_effect_and_a_shape_per_type_and_batch, 0.2, clustering, "WIDENING", (1,) * 6),
    (a_deeper_batch, 0.2, clustering, "FLOOR", 1e3),
    (a_type_of_one_donor, 0.1, clustering, "_loneliness", lambda *_: 1.0),
    (batches_of_one_type_and_a_mixed_one, 0.1, clustering, "START", 1e9),
    (subtypes_of_distant_types, 0.01, populations, "SUBTYPES", ()),
    (types_that_overlap_in_noise, 0.2, populations.Merging, "explained", 1.0),
    (labels_across_a_huge_effect, 0.6, weights, "ANCHORED", 0.0),
    (subtypes_under_one_label, 0.4, weights, "ANCHORED", 1.0),
]


@pytest.mark.parametrize("rule", RULES, ids=[rule[0].__name__ for rule in RULES])
def test_a_rule_is_right_and_needed(rule, monkeypatch):
    case, bound, *switch = rule
    assert case() < bound
    monkeypatch.setattr(*switch)
    assert case() > bound


@pytest.mark.parametrize("seed", range(3, 7))
def test_many_small_batches_are_all_aligned_and_keep_their_noise(seed):
    assert many_small_batches(seed) < 1.2


@pytest.mark.parametrize("seed", range(4))
def test_a_split_type_is_matched_from_a_hundred_cells_a_side(seed):
    assert mislabelled(cg.datasets.cell_types(600, 1000, rng=seed)) < 0.01
