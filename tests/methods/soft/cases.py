import numpy as np

N_GENES = 200


def draw(counts, *, apart=1.0, offset=0.3, interaction=0.0, shape=0.0, seed=0):
    """Cells for a table of batches x types: the matrix, the same with no batch effect, the batches and the types.

    The arguments are deviations per gene, against a noise of 1. `shape` is that of two axes within each type.
    """
    rng, (n_batches, n_types) = np.random.default_rng(seed), np.shape(counts)
    batch, types = np.divmod(np.repeat(np.arange(n_batches * n_types), np.ravel(counts)), n_types)
    clean = rng.normal(size=(len(batch), N_GENES)) + apart * rng.normal(size=(n_types, N_GENES))[types]
    axes = shape * rng.normal(size=(n_types, 2, N_GENES))
    clean += np.einsum("ca,cag->cg", rng.normal(size=(len(batch), 2)), axes[types])
    effect = offset * rng.normal(size=(n_batches, 1, N_GENES))
    effect = effect + interaction * rng.normal(size=(n_batches, n_types, N_GENES))
    return clean + effect[batch, types], clean, batch, types


def direction(seed):
    return np.random.default_rng(seed).normal(size=N_GENES)


def gap(X, first, second):
    return np.linalg.norm(X[first].mean(axis=0) - X[second].mean(axis=0))
