"""The host's share of a labelled call: checking the metadata and planning, for a million cells."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.harness import Row, best_of, show
from cobra_gpu.methods.cobra.design import Design
from cobra_gpu.methods.cobra.settings import CobraSettings
from cobra_gpu.methods.metadata import Metadata

CELLS = 1_000_000


def plan(*columns: Any) -> None:
    settings = CobraSettings()
    design = Design.of(Metadata.of((CELLS, 1), *columns, unlabeled=settings.unlabeled), settings)
    design.preserved, design.is_spared, list(design.notes())


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    batch, kind, sex = (
        pd.Series(pd.Categorical.from_codes(rng.integers(n, size=CELLS), [f"level {i}" for i in range(n)]))
        for n in (8, 12, 2)
    )
    slopes = {name: rng.normal(size=CELLS) for name in "abc"}
    for name, columns in {
        "categorical labels": (batch, kind, None),
        "string labels": (batch.astype(str), kind.astype(str), None),
        "a factor and a slope": (batch, kind, {"sex": sex, "age": slopes["a"]}),
        "three slopes": (batch, kind, slopes),
    }.items():
        yield Row(f"Planning, {name}", best_of(lambda columns=columns: plan(*columns), 5), "60 ms", 0.06, 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    show(rows())
