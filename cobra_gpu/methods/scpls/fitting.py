"""From the values and the options to a model: search where a number is open, then fit to convergence."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cobra_gpu.methods.scpls import variants
from cobra_gpu.methods.scpls.correlation import Correlation, Genes, Values
from cobra_gpu.methods.scpls.criteria import NEGLIGIBLE, Candidate, assess
from cobra_gpu.methods.scpls.model import Model
from cobra_gpu.methods.scpls.options import Options
from cobra_gpu.methods.scpls.passes import Fit, converge, fast_passes
from cobra_gpu.methods.scpls.search import Search
from cobra_gpu.methods.scpls.start import start


def fit(values: Values, is_control: NDArray[np.bool_], options: Options) -> Model:
    """Fit to the controls and, as targets, all the other genes. `values` should be ready for many passes."""
    genes = Genes.of(values, is_control)
    data = Correlation(values, genes)
    options.require_fit_for(data)
    rng = np.random.default_rng(options.rng)
    kz, ku = options.n_confounders, options.n_factors
    search = Search(data, options, rng)
    with data.backend.iterating():
        if kz is not None and (ku is not None or options.method == "pca"):
            result = assess(data, _fit_from_start(data, int(kz), int(ku or 0), options, rng))
        else:
            result = search.choose()
            if options.method != "fast":
                result = assess(data, _fit_from_start(data, *result.numbers, options, rng))
    if (carried := int(np.sum(result.support > NEGLIGIBLE))) < len(result.support):
        raise ValueError(
            f"n_confounders is {len(result.support)}, but the controls can carry at most {carried}: "
            "some of them are copies or combinations of the others."
        )
    tried = search.candidates | {result.numbers: result}
    return Model.of(values, genes, result, tried.values(), notes=list(_notes(result, options)))


def _fit_from_start(data: Correlation, kz: int, ku: int, options: Options, rng: np.random.Generator) -> Fit:
    if options.method == "pca":
        return variants.control_pca(data, kz, rng)
    first = start(data, kz, ku, rng)
    if options.method == "em":
        passes = variants.plain_passes(data, first)
    elif options.method == "chunks":
        passes = variants.chunked_passes(data, first, rng, options.chunk_size)
    else:
        passes = fast_passes(data, first, rng)
    return converge(passes, options.max_iter, tol=options.tol)


def _notes(result: Candidate, options: Options) -> Iterator[str]:
    """What a user must know before trusting the correction."""
    kz, ku = result.numbers
    if not kz and options.n_confounders is None:
        yield "The controls support no confounder that acts on the targets, so nothing was removed."
    if not result.admitted:
        yield (
            f"The controls predict only {result.least_support:.0%} of the variance of the weakest confounder, "
            "so removing it may remove biology. n_confounders=None admits only those with 50% or more."
        )
    if kz + ku - (options.n_confounders or 0) - (options.n_factors or 0) >= options.max_factors:
        yield f"The search stopped at max_factors={options.max_factors}. The data may hold more factors."
    if not result.fit.converged:
        yield f"scPLS did not converge in max_iter={options.max_iter} passes."
