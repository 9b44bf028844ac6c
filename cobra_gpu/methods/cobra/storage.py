"""The model file: a NumPy ``.npz`` archive of plain arrays, with a format version and no pickle.

A nested dataclass becomes keys such as ``reference.strata.sizes``, and a field that is None has no key. Text and
tables are stored as JSON, which unlike NumPy's strings keeps every character. Renaming a stored field changes the
format, and needs a new version and a migration.
"""

import json
import os
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args, get_type_hints
from uuid import uuid4

import numpy as np
import pandas as pd

T = TypeVar("T")

FORMAT = "cobra_gpu.Cobra"
VERSION = 1


def save(path: str | os.PathLike[str], state: Any) -> None:
    """Write under another name first, so that a failure leaves an older file whole."""
    path = Path(path)
    if not path.parent.is_dir():
        raise ValueError(f"The folder of {path} does not exist.")
    partial = path.with_name(f".{path.name}.{uuid4().hex[:8]}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, format=FORMAT, version=VERSION, **_flatten(state, ""))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str], kind: type[T]) -> T:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            if archive["format"] != FORMAT:
                raise KeyError("format")
            if (version := int(archive["version"])) <= VERSION:
                return _restore(kind, archive, "")
    except (KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a whole model file of cobra_gpu.") from error
    raise ValueError(f"{path} has format {version}, but this cobra_gpu reads up to {VERSION}: upgrade it.")


def _flatten(state: Any, prefix: str) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for field in fields(state):
        key, value = prefix + field.name, getattr(state, field.name)
        if is_dataclass(value):
            arrays |= _flatten(value, key + ".")
        elif isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
            arrays[key] = value
        elif value is not None:
            value = value.to_dict("list") if isinstance(value, pd.DataFrame) else value
            text = json.dumps(value, default=lambda array: array.tolist())
            arrays[key + ".json"] = np.frombuffer(text.encode(), np.uint8)
    return arrays


def _restore(kind: Any, archive: Any, prefix: str) -> Any:
    hints, values = get_type_hints(kind), {}
    for field in fields(kind):
        key, options = prefix + field.name, (hints[field.name], *get_args(hints[field.name]))
        if key in archive:
            values[field.name] = archive[key]
        elif key + ".json" in archive:
            value = json.loads(archive[key + ".json"].tobytes())
            value = np.array(value, dtype=object) if isinstance(value, list) else value
            values[field.name] = pd.DataFrame(value) if isinstance(value, dict) else value
        elif NoneType in options and not any(name.startswith(key + ".") for name in archive):
            values[field.name] = None
        elif nested := [option for option in options if is_dataclass(option)]:
            values[field.name] = _restore(nested[0], archive, key + ".")
        else:
            raise KeyError(key)
    return kind(**values)
