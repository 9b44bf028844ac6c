"""For ``bench.card``: the sparse products, corrected counts, differential expression and mapping on a GPU."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import cobra_gpu as cg
from bench.harness import Row, counts, on_card
from cobra_gpu.matrices import open_matrix


def card(backend: Any, scale: float) -> Iterator[Row]:
    """Counts that are on the GPU, against the same on the CPU."""
    import cupyx.scipy.sparse

    on_host = counts(max(300, round(100_000 * scale)), 2_000 if scale > 0.1 else 100)
    on_gpu, labelled = on_host.copy(), {"label_key": "cell_type"}
    on_gpu.X = cupyx.scipy.sparse.csr_matrix(on_host.X)

    with open_matrix(on_gpu.X) as matrix:  # where the ratios cross 1 is `DENSE_ENOUGH`
        right = backend.asarray(np.ones((matrix.shape[1], 50)))
        for name, arguments in [("matmul", [right]), ("gram", [right]), ("gram", [])]:
            product = partial(getattr(matrix, name), *arguments)
            with mock.patch("cobra_gpu.backend.blocks.DENSE_ENOUGH", 0):
                dense = on_card(backend, product, 1)
            label = f"`{name}` of CSR" + ", 50 columns" * len(arguments)
            yield Row(label, on_card(backend, product, 1), "dense tiles", dense, 1)

    model = cg.pp.fit_reference(
        on_host[on_host.obs["batch"] != on_host.obs["batch"].iloc[0]], "batch", **labelled
    )
    is_query = (on_host.obs["batch"] == on_host.obs["batch"].iloc[0]).to_numpy()

    def map_query(adata: Any) -> None:
        query = on_host[is_query].copy()
        query.X = type(adata.X)(query.X)
        cg.pp.map_query(query, model, "batch")

    calls = {
        "`pp.corrected_counts`": lambda adata: cg.pp.corrected_counts(
            adata, "batch", **labelled, inplace=False
        ),
        "`tl.differential_expression`": lambda adata: cg.tl.differential_expression(
            adata, "cell_type", batch_key="batch"
        ),
        "`pp.map_query`": map_query,
    }
    for name, call in calls.items():
        seconds, cpu_seconds = (on_card(backend, partial(call, adata), 1) for adata in (on_gpu, on_host))
        yield Row(name, seconds, "the CPU", cpu_seconds)
