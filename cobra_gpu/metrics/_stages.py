"""Finding the values from before and after a correction in an AnnData."""

from collections.abc import Iterator
from contextlib import contextmanager

from anndata import AnnData

from cobra_gpu.backend import Device
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.metadata import Factor
from cobra_gpu.methods.normalization import Normalize, normalize
from cobra_gpu.slots import Slot, lookup

COUNTS = Slot("layers", "counts")


@contextmanager
def open_stages(
    adata: AnnData, before: str | None, after: str | None, batch: Factor, request: Normalize, device: Device
) -> Iterator[tuple[Matrix, Matrix]]:
    """Both matrices, lazily, with counts normalised: as the correction did, where it read them."""
    record = adata.uns.get("cobra", {})
    second = _slot(adata, after or record.get("target", "X"))
    first = _slot(adata, before) if before else _uncorrected(adata, second)
    if request == "auto" and before is None and record.get("normalize", "none") != "none":
        request = record["normalize"]
    with first.open(adata, device) as old, second.open(adata, device) as new:
        yield _logarithms(adata, first, old, batch, request), _logarithms(adata, second, new, batch, "auto")


def _slot(adata: AnnData, name: str) -> Slot:
    """From "X", a key of `layers` or `obsm`, or a path such as "layers/counts"."""
    slots = [
        *(Slot("obsm", key) for key in adata.obsm),
        *(Slot("layers", key) for key in adata.layers if key),
    ]
    by_key, by_path = {slot.key: slot for slot in slots}, {str(slot): slot for slot in (*slots, Slot())}
    return by_path.get(name) or lookup(by_key | {"X": Slot()}, name, "layers or obsm")


def _uncorrected(adata: AnnData, corrected: Slot) -> Slot:
    record = adata.uns.get("cobra", {})
    source = _slot(adata, record.get("source", "X"))
    if str(source) not in (str(corrected), record.get("target")):
        return source
    if source == Slot() and "counts" in adata.layers:
        return COUNTS
    raise ValueError(
        f"The values from before the correction are no longer in {source}. Name a layer or an embedding that holds "
        "them with before=, or correct with key_added= so that they are kept."
    )


def _logarithms(adata: AnnData, slot: Slot, matrix: Matrix, batch: Factor, request: Normalize) -> Matrix:
    logged = slot != COUNTS and slot.is_logged(adata.uns)
    return matrix if slot.kind == "obsm" else normalize(matrix, batch, request, logged=logged).values
