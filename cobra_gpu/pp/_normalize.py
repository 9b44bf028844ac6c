"""`pp.normalize`."""

from collections.abc import Sequence
from typing import Literal

from anndata import AnnData

from cobra_gpu.backend import Array, Device
from cobra_gpu.methods import normalization
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.settings import require_choice
from cobra_gpu.slots import Output, Slot, open_input, read_metadata

type Logarithm = Literal["paper", "log"]


def normalize(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    method: Logarithm = "paper",
    size_factors: str | Column | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    device: Device = "auto",
    inplace: bool = True,
) -> Array:
    """Normalise counts as the COBRA paper does. Sparse stays sparse, and a cell with no counts stays zero.

    Parameters
    ----------
    adata
        Holds the counts.
    batch_key
        The column of `obs` with the batches.
    method
        "log" is ``log1p(count / library size * 1e4)``. "paper" is the same in base 10, with each gene then
        divided by its standard deviation within the batch. Where batches differ in composition, that division
        invents differences between them, so `pp.cobra` uses "log" unless asked.
    size_factors
        As in `pp.cobra`.
    layer
        The layer to read and replace, instead of `X`.
    key_added
        A layer for the result, so that nothing is replaced.
    device
        "auto", "cpu" or "cuda".
    inplace
        False returns the result and writes nothing.

    Returns
    -------
    With `inplace`, None. It sets `X` or the layer; ``layers["counts"]``, if `X` is replaced; and
    ``uns["cobra_log"]`` and ``uns["cobra_history"]``, as `pp.cobra` does.
    """
    require_choice("method", method, Logarithm)
    source = Slot.of(layer)
    with open_input(adata, source, "normalize", device) as given:
        output = Output(given, source.target(key_added), inplace)
        batch = read_metadata(adata, batch_key).batch
        library = given.library(size_factors)
        values = normalization.normalize(given.matrix, batch, method, library, logged=given.logged).values
        return output.deliver(output.hold(values, normalized=True, dense=False), {})
