"""Each primitive against NumPy, on every tier, with sizes on both sides of the kernels' tile widths."""

import numpy as np
import pytest
import scipy.sparse

from cobra_gpu.backend import Csr, SparseWeights
from cobra_gpu.backend.blocks import concatenate, map_arrays
from tests import oracles


class Case:
    """A random block with empty rows, unsorted entries and one group that dwarfs the others."""

    def __init__(self, backend, shape, sparse, dtype, seed=0):
        self.backend, self.rng, self.dtype = backend, np.random.default_rng(seed), dtype
        n_cells, n_genes = shape
        values = self.rng.choice([1, 2, 3, 31, 32, 127, 128, 900, 0.25], shape) * (
            self.rng.random(shape) < 0.2
        )
        values[1::7] = 0
        values[2::7] = np.rint(values[2::7])
        self.values = values.astype(dtype).astype(np.float64)
        self.groups = self.rng.choice(5, n_cells, p=[0.05, 0.8, 0, 0.1, 0.05])
        self.weights = self.rng.normal(size=(n_cells, 3))
        block = values.astype(dtype)
        if sparse:
            flipped = scipy.sparse.csr_array(block[:, ::-1])
            block = Csr(flipped.data, n_genes - 1 - flipped.indices, flipped.indptr.astype(np.int64), n_genes)
        self.block = map_arrays(backend.asarray, block)

    def on_device(self, *arrays):
        return [self.backend.asarray(array) for array in arrays]

    def check(self, actual, expected):
        actual = map_arrays(self.backend.to_host, actual)
        if isinstance(actual, Csr):
            actual = scipy.sparse.csr_array(
                (actual.data, actual.indices, actual.indptr), actual.shape
            ).toarray()
        assert actual.shape == expected.shape
        oracles.assert_parity(actual, expected, expected)


@pytest.fixture(params=[(1, 1), (70, 129), (33, 2100)], ids=str)
def shape(request):
    return request.param


@pytest.fixture(
    params=[(False, "float32"), (True, "float32"), (False, "float64"), (True, "float64")], ids=str
)
def case(request, tier, shape):
    return Case(tier, shape, *request.param)


def test_add_sums(case):
    for squared in (False, True):
        start = case.rng.normal(size=(5, 3, case.values.shape[1]))
        groups, weights, out = case.on_device(case.groups, case.weights, start.copy())
        case.backend.add_sums(case.block, groups, weights, squared, out)
        terms = np.eye(5)[case.groups], case.weights, case.values ** (1 + squared)
        case.check(out, start + np.einsum("is,ik,ig->skg", *terms))


def test_subtract(case):
    table = case.rng.normal(size=(5, 3, case.values.shape[1]))
    out = case.backend.empty(case.values.shape, case.dtype)
    case.backend.subtract(case.block, *case.on_device(case.groups, case.weights, table), out)
    case.check(out, case.values - np.einsum("ik,ikg->ig", case.weights, table[case.groups]))


def test_many_weights_on_short_rows(tier):
    """On the CPU these are matrix products by group, in runs of cells."""
    case = Case(tier, (14_000 if tier.name == "cpu" else 100, 40), False, "float64")
    weights, table = case.rng.normal(size=(len(case.groups), 17)), case.rng.normal(size=(5, 17, 40))
    groups, on_device, sums, effects = case.on_device(case.groups, weights, table.copy(), table)
    tier.add_sums(case.block, groups, on_device, False, sums)
    case.check(sums, table + np.einsum("is,ik,ig->skg", np.eye(5)[case.groups], weights, case.values))
    tier.subtract(case.block, groups, on_device, effects, case.block)
    case.check(case.block, case.values - np.einsum("ik,ikg->ig", weights, table[case.groups]))


def test_sparse_weights(case):
    (n_cells, n_genes), width = case.values.shape, 7
    columns = case.rng.integers(width, size=(n_cells, 6), dtype=np.int32)
    weights = case.rng.normal(size=columns.shape) * (
        case.rng.random(columns.shape) < case.rng.random((n_cells, 1))
    )
    dense = np.einsum("im,imk->ik", weights, np.eye(width)[columns])
    per_cell = *case.on_device(case.groups), SparseWeights(*case.on_device(columns, weights), width)
    table = case.rng.normal(size=(5, width, n_genes))
    for squared in (False, True):
        out = case.backend.zeros(table.shape)
        case.backend.add_sums(case.block, *per_cell, squared, out)
        case.check(
            out, np.einsum("is,ik,ig->skg", np.eye(5)[case.groups], dense, case.values ** (1 + squared))
        )
    out = case.backend.empty(case.values.shape, case.dtype)
    case.backend.subtract(case.block, *per_cell, *case.on_device(table), out)
    case.check(out, case.values - np.einsum("ik,ikg->ig", dense, table[case.groups]))


def test_survey(case):
    values, out = case.values, case.backend.empty((len(case.values), 4))
    case.backend.survey(case.block, out)
    expected = values.sum(axis=1), (values < 0).any(axis=1), values.max(axis=1), (values % 1 != 0).any(axis=1)
    case.check(out, np.column_stack(expected))


def test_survey_sees_one_negative_or_fractional_value_anywhere(tier):
    for value, expected in [(-3.0, [-3, 3, 0, 0]), (0.5, [0.5, 0, 0.5, 1])]:
        out = tier.empty((130, 4))
        tier.survey(tier.asarray(value * np.eye(130), "float32"), out)
        np.testing.assert_array_equal(tier.to_host(out), np.tile(expected, (130, 1)))


def test_log1p(case):
    cell_factors, gene_factors = case.rng.random(len(case.values)), case.rng.random((5, case.values.shape[1]))
    result = case.backend.log1p(case.block, *case.on_device(cell_factors, case.groups, gene_factors))
    assert type(result) is type(case.block)
    case.check(result, np.log1p(case.values * cell_factors[:, None]) * gene_factors[case.groups])


def test_log1p_takes_negative_values_as_zero(tier):
    block, ones = tier.asarray([[-1e-3, 2.5, -7.0, 3.0]]), tier.asarray([[1.0] * 4])
    result = tier.log1p(block, tier.asarray([2000.0]), tier.zeros((1,), "int64"), ones)
    np.testing.assert_allclose(tier.to_host(result), np.log1p([[0, 5000, 0, 6000]]), rtol=1e-15)


def test_products(case):
    backend, values = case.backend, case.values
    right = case.rng.normal(size=(values.shape[1], 4))
    out = backend.empty((len(values), 4))
    backend.matmul(case.block, *case.on_device(right), out)
    case.check(out, values @ right)
    out = backend.zeros((values.shape[1], 3)) + 1.0
    backend.add_rmatmul(case.block, *case.on_device(case.weights), out)
    case.check(out, 1 + values.T @ case.weights)
    out = backend.zeros(right.shape) + 1.0
    backend.add_gram(case.block, *case.on_device(right), out)
    case.check(out, 1 + values.T @ values @ right)
    out = backend.zeros((values.shape[1],) * 2) + 1.0
    backend.add_half_gram(case.block, out)
    case.check(out + out.T, 2 + values.T @ values)


def test_has_repeats(case):
    if isinstance(case.block, Csr) and case.block.data.shape[0]:
        backend, block = case.backend, map_arrays(case.backend.to_host, case.block)
        assert not backend.has_repeats(case.block.indices, case.block.indptr, block.n_genes)
        genes, row = block.indices.copy(), np.argmax(np.diff(block.indptr))
        genes[block.indptr[row]] = genes[block.indptr[row + 1] - 1]
        assert backend.has_repeats(backend.asarray(genes), case.block.indptr, block.n_genes) == (
            block.n_genes > 1
        )
        genes[-1] = block.n_genes
        with pytest.raises(ValueError, match="outside its shape"):
            backend.has_repeats(backend.asarray(genes), case.block.indptr, block.n_genes)


def test_taking_and_joining(case):
    backend, (n_cells, n_genes) = case.backend, case.values.shape
    genes, cells = case.rng.permutation(n_genes)[: 1 + n_genes // 3], np.arange(0, n_cells, 2)
    position = np.full(n_genes, -1, np.int32)
    position[genes] = np.arange(len(genes))
    case.check(backend.take_genes(case.block, *case.on_device(genes, position)), case.values[:, genes])
    some = backend.take_cells(case.block, *case.on_device(cells))
    case.check(concatenate(backend.xp, [some, case.block]), np.vstack([case.values[cells], case.values]))
