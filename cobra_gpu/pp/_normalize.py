"""`pp.normalize`."""

from typing import Any, Literal

from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.methods import normalization
from cobra_gpu.slots import Outcome, Slot, read_metadata


def normalize(
    adata: AnnData,
    batch_key: str,
    *,
    method: Literal["paper", "log"] = "paper",
    layer: str | None = None,
    key_added: str | None = None,
    device: Device = "auto",
    inplace: bool = True,
) -> Any:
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
    With `inplace`, None. It sets `X` or the layer; ``layers["counts"]``, if `X` is replaced and that layer does
    not exist; and ``uns["cobra_log"]``, the slots that hold logarithms.
    """
    if method not in ("paper", "log"):
        raise ValueError(f"method must be 'paper' or 'log', not {method!r}.")
    source = Slot.of(layer)
    target = source.target(key_added)
    with source.open(adata, device) as matrix:
        batch = read_metadata(adata, batch_key).batch
        values, _ = normalization.normalize(matrix, batch, method, logged=source.is_logged(adata.uns))
        outcome = Outcome(
            values, target, target == source, {"uns": target.log_record(adata.uns, source, normalized=True)}
        )
        return outcome.deliver(adata, inplace=inplace)
