"""The layout of anndata before 0.7: tables as record arrays, categories in `uns`, and `raw.X` for `raw/X`."""

from typing import Any

import numpy as np
import pandas as pd

from cobra_gpu.files import nodes


def modernized(elements: dict[str, Any]) -> dict[str, Any]:
    """The same elements under today's paths. What has to change is read; matrices stay on disk."""
    elements = {f"raw/{path[4:]}" if path.startswith("raw.") else path: e for path, e in elements.items()}
    for path in ("obsm", "varm", "raw/varm"):
        if nodes.is_array(elements.get(path)):
            records = nodes.read(elements.pop(path))
            elements |= {f"{path}/{key}": records[key] for key in records.dtype.names}
    if tables := [path for path in ("obs", "var", "raw/var") if nodes.is_array(elements.get(path))]:
        uns = nodes.read(elements.get("uns", {}))
        elements |= {path: _table(nodes.read(elements[path]), uns) for path in tables}
        used = {f"{key}_categories" for path in tables for key in elements[path].select_dtypes("category")}
        elements["uns"] = {key: value for key, value in uns.items() if key not in used}
    return elements


def _table(records: Any, uns: dict[str, Any]) -> pd.DataFrame:
    table = pd.DataFrame({key: _text(records[key]) for key in records.dtype.names})
    table = table.set_index(table.columns[0])
    for key in table:
        levels = _text(np.atleast_1d(uns.get(f"{key}_categories", [])))
        if len(levels) and table[key].dtype.kind in "iu" and (table[key] < len(levels)).all():
            table[key] = pd.Categorical.from_codes(table[key], levels)
    return table


def _text(values: Any) -> Any:
    if values.dtype.kind not in "SO":
        return values
    return np.array([value.decode() if isinstance(value, bytes) else value for value in values], object)
