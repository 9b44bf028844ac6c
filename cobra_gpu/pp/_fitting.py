"""From an AnnData to COBRA's pipeline, and from its result to the entries that every call records."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import pandas as pd

from cobra_gpu import __version__
from cobra_gpu.matrices import Matrix
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.columns import Column
from cobra_gpu.methods.messages import logger
from cobra_gpu.methods.pipeline.fit import Data, Fit, fit
from cobra_gpu.methods.pseudo.classifier import PSEUDO
from cobra_gpu.methods.pseudo.estimate import Estimate
from cobra_gpu.methods.settings import no_effect
from cobra_gpu.slots import RAW, GeneMask, Input, Slot, keys, masked_genes, read_metadata


@dataclass(frozen=True)
class Keys:
    """The arguments of a `pp` function that say where in the AnnData things are."""

    batch_key: str | Sequence[str]
    label_key: str | None = None
    covariates: str | Sequence[str] = ()
    size_factors: str | Column | None = None
    mask_var: GeneMask = None
    use_rep: str | None = None

    @classmethod
    def pick(cls, arguments: Mapping[str, Any]) -> Self:
        """Take the keys from among a public function's arguments."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def is_plain(self, settings: CobraSettings) -> bool:
        """Whether counts would get plain logarithms, with no size factors."""
        return settings.normalize in ("auto", "log") and self.size_factors is None

    def record(self) -> dict[str, Any]:
        """The keys as entries for `uns`. An array is recorded only as "given"."""
        names = keys(self.batch_key)
        record = {name: v if v is None or isinstance(v, str) else "given" for name, v in vars(self).items()}
        return record | {
            "batch_key": names[0] if len(names) == 1 else names,
            "covariates": keys(self.covariates),
        }


def fit_input(
    given: Input,
    where: Keys,
    settings: CobraSettings,
    *,
    matrix: Matrix | None = None,
    labels_key: str = PSEUDO,
    also_used: Sequence[str] = (),
) -> Fit:
    """Run the pipeline on a call's input, or on `matrix`, which holds the same values.

    `also_used` names the clustering arguments for which the caller has a use of its own.
    """
    adata, is_embedding = given.adata, given.slot.kind == "obsm"
    metadata = read_metadata(adata, where.batch_key, where.label_key, where.covariates, settings.unlabeled)
    if metadata.cell_type is None and labels_key in metadata.names:
        raise ValueError(
            f"The pseudo-cell types would overwrite {labels_key!r}, which is part of the design."
        )
    if is_embedding and settings.normalize not in ("auto", "none"):
        raise ValueError(f"An embedding is never normalised, but normalize={settings.normalize!r}.")
    if is_embedding or (given.slot == RAW and given.is_plain):
        settings = replace(settings, normalize="none")
    needs_genes = metadata.cell_type is None or where.mask_var is not None
    genes = masked_genes(adata, where.mask_var) if needs_genes else None
    library = given.library(where.size_factors)
    matrix = matrix or given.matrix
    with _embedding(given, matrix, where.use_rep) as embedding:
        result = fit(Data(matrix, metadata, library, given.logged, genes, embedding), settings)
    if result.clusters is None:
        unused, reason = ["mask_var", "use_rep"], "where every cell has a label"
    else:
        unused, reason = ["mask_var"] * (embedding is not None), "where an embedding is clustered"
    unused = [name for name in unused if getattr(where, name) is not None and name not in also_used]
    return replace(result, option_notes=[*no_effect(unused, reason), *result.option_notes])


def fit_record(result: Fit, where: Keys, source: Slot) -> dict[str, Any]:
    """What ``uns["cobra"]`` and its kin hold."""
    record = {
        "version": __version__,
        **where.record(),
        **result.settings.record(),
        "source": str(source),
        "device": result.values.backend.name,
        "n_singletons": result.n_singletons,
        "warnings": result.notes,
    }
    if len(contrasts := result.contrasts):
        record["contrasts"] = contrasts.set_axis(contrasts.index.astype(str))
    return record


def cluster_fields(result: Fit, key: str = PSEUDO) -> tuple[dict[str, Any], dict[str, Any]]:
    """The pseudo-cell types' entries for `obs` and `uns`, which are empty where every cell had a label."""
    if (found := result.clusters) is None:
        return {}, {}
    labels = cluster_labels(found)
    logger.info(f"Found {len(labels.categories)} pseudo-cell types: obs[{key!r}].")
    record = result.settings.record() | {
        "n_clusters": len(labels.categories),
        "n_pcs": found.n_pcs,
        "n_genes": found.n_genes,
        "variance": found.variances,
        "variance_ratio": found.variances / (found.total_variance or 1.0),
        "history": found.history.set_axis(found.history.index.astype(str)),
        "round": found.kept_round,
        "warnings": found.notes,
    }
    return {key: labels}, {key: record}


def cluster_labels(found: Estimate) -> pd.Categorical:
    names = pd.Index([str(label) for label in range(found.labels.max() + 1)], dtype=object)
    return pd.Categorical.from_codes(found.labels, names)


@contextmanager
def _embedding(given: Input, matrix: Matrix, use_rep: str | None) -> Iterator[Matrix | None]:
    with ExitStack() as stack:
        if use_rep is None:
            yield matrix if given.slot.kind == "obsm" else None
        else:
            yield stack.enter_context(Slot("obsm", use_rep).open(given.adata, matrix.backend))
