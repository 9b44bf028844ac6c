"""Small files to run the command on, and the comparison of what comes back."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scipy.sparse

from cobra_gpu.cli import main
from tests import oracles

DESIGN = ["--batch", "batch", "--label", "cell_type"]


def counts(n_cells=90, n_genes=12, seed=0):
    rng = np.random.default_rng(seed)
    batch, cell_type = rng.integers(3, size=(2, n_cells))
    X = rng.poisson(rng.gamma(1, 1.5, (3, 3, n_genes))[batch, cell_type])
    obs = {
        "batch": pd.Categorical(np.array(["a", "b", "c"])[batch]),
        "cell_type": pd.Categorical(np.array(["T", "B", "NK"])[cell_type]),
        "condition": pd.Categorical(rng.choice(["case", "control"], n_cells)),
        "age": rng.uniform(20, 80, n_cells),
    }
    return ad.AnnData(
        scipy.sparse.csr_matrix(X, dtype=np.float32),
        obs=pd.DataFrame(obs, index=[f"cell{i}" for i in range(n_cells)]),
        var=pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)]),
    )


def save(adata, path, **options):
    lenient = ad.settings.override(allow_write_nullable_strings=True, disallow_forward_slash_in_h5ad=False)
    with warnings.catch_warnings(), lenient:
        warnings.simplefilter("ignore")
        (adata.write_zarr if path.suffix == ".zarr" else adata.write_h5ad)(path, **options)
    return path


def load(path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", ad.OldFormatWarning)
        return ad.read_zarr(path) if path.suffix == ".zarr" else ad.read_h5ad(path)


def run(*arguments):
    """Run a command that must succeed."""
    assert main([*map(str, arguments), "--debug"]) == 0


def refusal(capsys, folder, *arguments):
    """The one line with which a command is refused. It must leave the folder as it was."""
    before, _ = snapshot(folder), capsys.readouterr()
    assert main([*map(str, arguments), "--quiet"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert "Unexpected" not in line
    assert snapshot(folder) == before
    return line


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_corrected(actual, adata, covariates=(), **options):
    values, obs = oracles.log_normalize(adata.X), adata.obs
    expected = oracles.cobra(values, obs["batch"], obs["cell_type"], obs[list(covariates)], **options)
    oracles.assert_parity(actual, expected, values)


def assert_same(actual, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    elif scipy.sparse.issparse(expected):
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.toarray(), expected.toarray())
    elif hasattr(expected, "keys"):
        for key in filter(None, expected):
            assert_same(actual[key], expected[key])
    else:
        np.testing.assert_array_equal(actual, expected)
        assert np.asarray(actual).dtype.kind not in "biuf" or np.result_type(actual) == np.result_type(
            expected
        )
