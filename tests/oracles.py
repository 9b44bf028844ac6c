"""Slow and obvious versions of the mathematics, on dense float64 designs."""

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse


def dense(X):
    return np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, dtype=np.float64)


def assert_parity(actual, expected, values):
    """The parity contract: within 1e-10 (float64) or 2^-22 (float32) of the input's largest magnitude."""
    bound = (1e-10 if actual.dtype == np.float64 else 2.0**-22) * np.abs(dense(values)).max()
    np.testing.assert_allclose(dense(actual), dense(expected), rtol=0, atol=bound)


def assert_near(actual, expected, share):
    """Within a share of the largest magnitude, as the parity contract measures."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def indicators(labels):
    return pd.get_dummies(np.asarray(labels)).to_numpy(np.float64)


def covariate_columns(covariates, n_cells):
    columns = [np.ones((n_cells, 1))]
    for values in ({} if covariates is None else dict(covariates)).values():
        values = np.asarray(values)
        columns.append(
            (values - values.mean())[:, None] if values.dtype.kind in "iuf" else indicators(values)
        )
    return np.hstack(columns)


def interact(left, right):
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def span(design):
    return scipy.linalg.orth(design, rcond=1e-10)


def cobra(X, batch, cell_type, covariates=None, *, orthogonalize=False, keep_singletons=True):
    """`batch` is one column, or a mapping of several."""
    y, B = (
        dense(X),
        np.hstack([indicators(key) for key in (batch.values() if isinstance(batch, dict) else [batch])]),
    )
    Z = interact(indicators(cell_type), covariate_columns(covariates, len(y)))
    full = span(interact(B, Z))
    if orthogonalize:
        preserved = span(Z) @ (span(Z).T @ y)
    else:
        preserved = _within_batch_fit(y, span(interact(indicators(cell_type), B)), span(Z))
    result = y - full @ (full.T @ y) + preserved
    if keep_singletons:
        exact = (full**2).sum(axis=1) > 1 - 1e-9
        result[exact] = y[exact]
    return result


def _within_batch_fit(y, B, Z):
    """Of the least-squares fits of y ~ B α + Z γ, the Z γ of the one with the smallest ‖B α‖."""
    both = np.hstack([B, Z])
    coefficients = np.linalg.lstsq(both, y, rcond=1e-10)[0]
    free = scipy.linalg.null_space(both, rcond=1e-10)
    coefficients -= free @ np.linalg.lstsq(free[: B.shape[1]], coefficients[: B.shape[1]], rcond=None)[0]
    return Z @ coefficients[B.shape[1] :]


def log_normalize(counts):
    counts = dense(counts)
    sizes = counts.sum(axis=1, keepdims=True)
    return np.log1p(counts / np.where(sizes > 0, sizes, 1) * 1e4)


def paper_normalize(counts, batch):
    logs, batch = pd.DataFrame(log_normalize(counts) / np.log(10)), np.asarray(batch)
    centred = logs - logs.groupby(batch).transform("mean")
    pooled = np.sqrt((centred**2).sum() / max(len(logs) - len(set(batch)), 1))
    deviations = logs.groupby(batch).transform("std")
    return (logs / deviations.where(deviations > 1e-12).fillna(pooled.where(pooled > 1e-12, 1.0))).to_numpy()
