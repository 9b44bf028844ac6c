"""The model file: a NumPy ``.npz`` archive of plain arrays, with no pickle. docs/model-format.md describes it.

`SCHEMA` is the format. Its keys, kinds and shapes change only with a new `VERSION` and a migration, whereas the
attribute in which the model holds an entry may be renamed freely.
"""

import json
import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from cobra_gpu.methods.cobra.design import Singletons
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.cobra.strata import Strata
from cobra_gpu.methods.cobra.tables import Tables
from cobra_gpu.methods.pipeline.model import Model
from cobra_gpu.methods.pseudo.classifier import Classifier
from cobra_gpu.methods.pseudo.space import Space
from cobra_gpu.methods.soft.effects import Kinship
from cobra_gpu.methods.soft.frame import Frame
from cobra_gpu.methods.soft.reference import SoftReference
from cobra_gpu.methods.soft.regression import Terms
from cobra_gpu.methods.soft.weights import Anchors, Clusters
from cobra_gpu.methods.transfer.atlas import Atlas

FORMAT = "cobra_gpu.Cobra"
VERSION = 2


@dataclass(frozen=True)
class Entry:
    attribute: str
    """Its path in a `Model`."""
    kind: str
    """A dtype; or one of "text", "table", "settings", "flag", "count" and "number", which are stored as UTF-8 JSON."""
    shape: str = ""
    """The names of its dimensions. Those with one name are equally long."""
    indexes: str = ""
    """The dimension in which its values are positions."""


SCHEMA = {
    "settings": Entry("settings", "settings"),
    "takes_counts": Entry("takes_counts", "flag"),
    "whole_library": Entry("whole_library", "flag"),
    "target_sum": Entry("target_sum", "number"),
    "genes": Entry("gene_names", "text", "genes"),
    "contrasts": Entry("contrasts", "table"),
    "n_singletons": Entry("n_singletons", "count"),
    "labels": Entry("labels", "int64", "cells"),
    "history": Entry("history", "table"),
    "projection/columns": Entry("tables.strata.names", "text", "columns"),
    "projection/strata": Entry("tables.strata.labels", "text", "strata columns"),
    "projection/sizes": Entry("tables.strata.sizes", "float64", "strata"),
    "projection/slopes": Entry("tables.strata.slope_names", "text", "slopes"),
    "projection/resolution": Entry("tables.strata.resolution", "float64", "slopes"),
    "projection/centres": Entry("tables.strata.centres", "float64", "strata slopes"),
    "projection/whitening": Entry("tables.strata.whitening", "float64", "strata weights weights"),
    "projection/unwhitening": Entry("tables.strata.unwhitening", "float64", "strata weights slopes"),
    "projection/leverage": Entry("tables.singletons.leverage", "float64", "strata weights weights"),
    "projection/singletons": Entry("tables.singletons.whole", "bool", "strata"),
    "projection/effects": Entry("tables.effects", "float64", "strata weights genes"),
    "projection/biology": Entry("tables.biology", "float64", "strata weights genes"),
    "classifier/genes": Entry("classifier.space.genes", "int64", "chosen", indexes="genes"),
    "classifier/loadings": Entry("classifier.space.loadings", "float64", "chosen components"),
    "classifier/centre": Entry("classifier.space.centre", "float64", "components"),
    "classifier/groups": Entry("classifier.groups", "text", "groups group_columns"),
    "classifier/centres": Entry("classifier.centres", "float64", "clusters components"),
    "classifier/types": Entry("classifier.type_of", "int64", "clusters", indexes="types"),
    "classifier/effects": Entry("classifier.effects", "float64", "groups types components"),
    "classifier/present": Entry("classifier.present", "bool", "groups types"),
    "classifier/covariance": Entry("classifier.covariance", "float64", "components components"),
    "soft/genes": Entry("soft.frame.space.genes", "int64", "chosen", indexes="genes"),
    "soft/loadings": Entry("soft.frame.space.loadings", "float64", "chosen components"),
    "soft/centre": Entry("soft.frame.space.centre", "float64", "components"),
    "soft/means": Entry("soft.frame.means", "float64", "chosen"),
    "soft/variances": Entry("soft.frame.all_variances", "float64", "components"),
    "soft/n_inside": Entry("soft.frame.n_inside", "count"),
    "soft/noise": Entry("soft.frame.noise", "number"),
    "soft/spread": Entry("soft.spread", "number"),
    "soft/batches": Entry("soft.batches", "text", "batches"),
    "soft/in_reference": Entry("soft.in_reference", "bool", "batches"),
    "soft/centres": Entry("soft.clusters.centres", "float64", "clusters components"),
    "soft/shifts": Entry("soft.clusters.shifts", "float64", "batches clusters components"),
    "soft/allowed": Entry("soft.clusters.allowed", "bool", "batches clusters"),
    "soft/floor": Entry("soft.clusters.floor", "number"),
    "soft/types": Entry("soft.type_of", "int64", "clusters", indexes="clusters"),
    "soft/label_names": Entry("soft.anchors.names", "text", "label_names"),
    "soft/labels": Entry("soft.anchors.label_of", "int64", "clusters", indexes="label_names"),
    "soft/label_shares": Entry("soft.anchors.shares", "float64", "clusters"),
    "soft/closeness": Entry("soft.kinship.closeness", "float64", "soft_columns soft_columns"),
    "soft/certainty": Entry("soft.kinship.certainty", "float64", "soft_columns"),
    "soft/factors": Entry("soft.terms.factors", "text", "levels"),
    "soft/levels": Entry("soft.terms.levels", "text", "levels"),
    "soft/slopes": Entry("soft.terms.slopes", "text", "soft_slopes"),
    "soft/slope_centres": Entry("soft.terms.centres", "float64", "soft_slopes"),
    "soft/slope_scales": Entry("soft.terms.scales", "float64", "soft_slopes"),
    "soft/totals": Entry("soft.totals", "float64", "batches soft_columns terms"),
    "soft/effects": Entry("soft.effects", "float64", "batches soft_columns genes"),
    "soft/biology": Entry("soft.biology", "float64", "soft_columns terms genes"),
    "soft/restored": Entry("soft.restored", "float64", "soft_columns terms genes"),
    "soft/weight_columns": Entry("soft.columns", "int32", "cells entries", indexes="soft_columns"),
    "soft/weights": Entry("soft.values", "float64", "cells entries"),
    "atlas/genes": Entry("atlas.genes", "int64", "atlas_genes", indexes="genes"),
    "atlas/loadings": Entry("atlas.loadings", "float64", "atlas_genes atlas_components"),
    "atlas/covariance": Entry("atlas.covariance", "float64", "atlas_components atlas_components"),
    "atlas/names": Entry("atlas.types", "text", "atlas_types"),
    "atlas/types": Entry("atlas.type_of", "int64", "atlas_clusters", indexes="atlas_types"),
    "atlas/sizes": Entry("atlas.sizes", "float64", "atlas_clusters"),
    "atlas/profiles": Entry("atlas.profiles", "float64", "atlas_clusters atlas_genes"),
    "atlas/noise": Entry("atlas.noise", "float64", "atlas_clusters atlas_genes"),
}
PARTS: dict[str, Any] = {  # the class of each attribute that holds entries, innermost first
    "tables.strata": Strata,
    "tables.singletons": Singletons,
    "tables": Tables,
    "classifier.space": Space,
    "classifier": Classifier,
    "soft.frame.space": Space,
    "soft.frame": Frame,
    "soft.clusters": Clusters,
    "soft.anchors": Anchors,
    "soft.kinship": Kinship,
    "soft.terms": Terms,
    "soft": SoftReference,
    "atlas": Atlas,
    "": Model,
}
RENAMED_SINCE_FORMAT_1 = {  # after "reference." or "reference.strata." has become "projection/", and "." "/"
    "gene_names": "genes",
    "projection/names": "projection/columns",
    "projection/labels": "projection/strata",
    "projection/slope_names": "projection/slopes",
    "projection/spread": "projection/unwhitening",
    "projection/singletons/leverage": "projection/leverage",
    "projection/singletons/whole": "projection/singletons",
    "classifier/space/genes": "classifier/genes",
    "classifier/space/loadings": "classifier/loadings",
    "classifier/space/centre": "classifier/centre",
    "classifier/type_of": "classifier/types",
}


def save(path: str | os.PathLike[str], model: Model) -> None:
    """Write to a temporary name, then rename, so that a failure leaves an older file whole."""
    path = Path(path)
    if not path.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist.")
    arrays = {}
    for key, entry in SCHEMA.items():
        value: Any = model
        for name in entry.attribute.split("."):
            value = getattr(value, name, None)
        if value is not None:
            arrays[key] = _encode(value, entry.kind)
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, format=FORMAT, version=VERSION, **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model in this or an earlier format, and check it against the schema."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if archive["format"] != FORMAT:
                raise ValueError("its format has another name")
            if (version := int(archive["version"])) <= VERSION:
                return _build(_from_format_1(archive) if version == 1 else archive)
    except (LookupError, ValueError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is damaged, or is not a model file of cobra_gpu: {error}") from error
    raise ValueError(f"{path} has format {version}, but this cobra_gpu reads up to {VERSION}: upgrade it.")


def _build(arrays: Mapping[str, Any]) -> Model:
    values = {key: _decode(key, arrays[key], entry.kind) for key, entry in SCHEMA.items() if key in arrays}
    _require_shapes(values)
    held = {SCHEMA[key].attribute: value for key, value in values.items()}
    for part, kind in PARTS.items():
        names = [name for name in held if name.rpartition(".")[0] == part]
        if names:
            held[part] = kind(**{name.rpartition(".")[2]: held.pop(name) for name in names})
    return held[""]


def _require_shapes(values: Mapping[str, Any]) -> None:
    lengths: dict[str, int] = {}
    for key, value in values.items():
        names = SCHEMA[key].shape.split()
        if names and (
            value.ndim != len(names) or value.shape != tuple(map(lengths.setdefault, names, value.shape))
        ):
            raise ValueError(f"{key} has the shape {value.shape}, which does not fit the other arrays")
    for key, value in values.items():
        if (name := SCHEMA[key].indexes) and not ((value >= 0) & (value < lengths[name])).all():
            raise ValueError(f"{key} points outside the {lengths[name]:,} {name}")
    if lengths.get("weights", 1) != lengths.get("slopes", 0) + 1:
        raise ValueError("its weights do not fit its numeric covariates")
    if ("soft/effects" in values) == ("projection/effects" in values):
        raise ValueError("it must hold one table of effects")
    if "soft/effects" in values and (
        lengths["soft_columns"] != lengths["clusters"] + lengths.get("label_names", 0)
        or lengths["terms"] != 1 + lengths["levels"] + lengths["soft_slopes"]
        or not 0 <= values.get("soft/n_inside", 0) <= lengths["components"]
    ):
        raise ValueError("its soft clusters do not fit its labels, covariates or components")


def _encode(value: Any, kind: str) -> Any:
    if kind in np.sctypeDict:
        return np.asarray(value, kind)
    plain = value.record() if kind == "settings" else value.to_dict("list") if kind == "table" else value
    return np.frombuffer(json.dumps(plain, default=lambda array: array.tolist()).encode(), np.uint8)


def _decode(key: str, array: Any, kind: str) -> Any:
    if kind in np.sctypeDict:
        if array.dtype.newbyteorder("=") != kind or not np.isfinite(array).all():
            raise ValueError(f"{key} must hold finite values of type {kind}")
        return array.astype(kind, copy=False)
    value = json.loads(array.tobytes())
    if type(value).__name__ != {"text": "list", "flag": "bool", "count": "int", "number": "float"}.get(
        kind, "dict"
    ):
        raise ValueError(f"{key} is not of the kind {kind!r}")
    if kind == "settings":
        settings: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in value.items()}
        return CobraSettings(**settings)
    return np.array(value, object) if kind == "text" else pd.DataFrame(value) if kind == "table" else value


def _from_format_1(old: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 has other keys and only two settings, and its labels include any named "unknown"."""
    keys = {key: re.sub(r"^reference(\.strata)?", "projection", key.removesuffix(".json")) for key in old}
    paths = {key: name.replace(".", "/") for key, name in keys.items()}
    new = {RENAMED_SINCE_FORMAT_1.get(path, path): old[key] for key, path in paths.items()}
    flags = {name: json.loads(new[name].tobytes()) for name in ("orthogonalize", "keep_singletons")}
    # The two tables add up to the strata's means, so these are the genes' totals: whole, if they are of counts.
    totals = new["projection/sizes"] @ (new["projection/effects"] + new["projection/biology"])[:, 0, :]
    takes_counts = bool(np.allclose(totals, np.rint(totals), rtol=1e-12, atol=1e-6))
    return new | {
        "settings": _encode(CobraSettings(**flags, unlabeled_category=()), "settings"),
        "takes_counts": _encode(takes_counts, "flag"),
    }
