// The GPU's primitives; interface.py says what each computes. VALUE is float or double.
//
// A block of cells arrives as flat `values`, their `genes` (null if dense) and the rows' `offsets`. Sums are
// float64, in a fixed order and without atomics, so a run repeats bit for bit. Every offset is 64-bit.
// The code is plain C, free of warp intrinsics, so that the tests can execute this file on a CPU.

typedef long long i64;

#define THREADS 128  // per thread block
#define AHEAD 8      // loads that a thread issues before it uses the first, to hide memory latency
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 8)  // room for 64 registers: no spills

// Both sum kernels walk `cells`, which is sorted by group, in segments of `segment` cells. A segment's first
// group may be the previous segment's last, so it goes to `spare`, which add_spares then adds in order.

// One thread per segment and gene.
KERNEL add_dense_sums(const VALUE* values, const i64* cells, const i64* sorted_groups, const double* weights,
                      i64 n_cells, i64 n_genes, i64 n_weights, i64 segment, i64 squared, double* spare,
                      double* out) {
    const i64 gene = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (gene >= n_genes) return;
    const i64 start = blockIdx.y * segment, stop = start + segment < n_cells ? start + segment : n_cells;
    for (i64 k = 0; k < n_weights; k++) {
        i64 group = sorted_groups[start];
        double* target = spare + (blockIdx.y * n_weights + k) * n_genes + gene;
        double total = 0;
        for (i64 first = start; first < stop; first += AHEAD) {
            VALUE loaded[AHEAD];
#pragma unroll
            for (int a = 0; a < AHEAD; a++)
                loaded[a] = first + a < stop ? values[cells[first + a] * n_genes + gene] : 0;
#pragma unroll
            for (int a = 0; a < AHEAD; a++) {
                if (first + a >= stop) break;
                if (sorted_groups[first + a] != group) {
                    *target += total;
                    total = 0;
                    group = sorted_groups[first + a];
                    target = out + (group * n_weights + k) * n_genes + gene;
                }
                const double value = loaded[a];
                total += weights[cells[first + a] * n_weights + k] * value * (squared ? value : 1.0);
            }
        }
        *target += total;
    }
}

// The same for sparse weights: each of a cell's `n_weights` goes to one of `width` columns.
KERNEL add_dense_sums_by_column(const VALUE* values, const i64* cells, const i64* sorted_groups,
                                const double* weights, const int* columns, i64 n_weights, i64 n_cells,
                                i64 n_genes, i64 width, i64 segment, i64 squared, double* spare, double* out) {
    const i64 gene = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (gene >= n_genes) return;
    const i64 start = blockIdx.y * segment, stop = start + segment < n_cells ? start + segment : n_cells;
    for (i64 i = start; i < stop; i++) {
        const i64 cell = cells[i], group = sorted_groups[i];
        double* sums = group == sorted_groups[start] ? spare + blockIdx.y * width * n_genes
                                                     : out + group * width * n_genes;
        const double value = values[cell * n_genes + gene];
        for (i64 k = cell * n_weights; k < (cell + 1) * n_weights; k++)
            if (weights[k] != 0) sums[columns[k] * n_genes + gene] += weights[k] * value * (squared ? value : 1.0);
    }
}

// One thread block per segment, its threads across a row's entries. `columns` is null for dense weights.
KERNEL add_sparse_sums(const VALUE* values, const int* genes, const i64* offsets, const i64* cells,
                       const i64* sorted_groups, const double* weights, const int* columns, i64 n_weights,
                       i64 n_cells, i64 n_genes, i64 width, i64 segment, i64 squared, double* spare,
                       double* out) {
    const i64 start = blockIdx.x * segment, stop = start + segment < n_cells ? start + segment : n_cells;
    for (i64 i = start; i < stop; i++) {
        const i64 cell = cells[i], group = sorted_groups[i];
        double* sums = group == sorted_groups[start] ? spare + blockIdx.x * width * n_genes
                                                     : out + group * width * n_genes;
        for (i64 k = 0; k < n_weights; k++) {
            const double weight = weights[cell * n_weights + k];
            if (columns && weight == 0) continue;
            double* total = sums + (columns ? columns[cell * n_weights + k] : k) * n_genes;
            for (i64 j = offsets[cell] + threadIdx.x; j < offsets[cell + 1]; j += THREADS) {
                const double value = values[j];
                total[genes[j]] += weight * value * (squared ? value : 1.0);
            }
        }
        __syncthreads();  // in the next row, another thread may hold the same gene
    }
}

// One thread per weight and gene.
KERNEL add_spares(const double* spare, const i64* sorted_groups, i64 n_segments, i64 segment, i64 width,
                  double* out) {
    const i64 column = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (column >= width) return;
    i64 group = sorted_groups[0];
    double total = 0;
    for (i64 s = 0; s < n_segments; s++) {
        if (sorted_groups[s * segment] != group) {
            out[group * width + column] += total;
            total = 0;
            group = sorted_groups[s * segment];
        }
        total += spare[s * width + column];
    }
    out[group * width + column] += total;
}

// The kernels below run one thread block per cell.

__device__ inline double effect(const double* weights, const int* columns, const double* effects, i64 n_weights,
                                i64 n_genes, i64 gene) {
    double total = 0;
#pragma unroll 1
    for (i64 k = 0; k < n_weights; k++)
        if (!columns || weights[k] != 0) total += weights[k] * effects[(columns ? columns[k] : k) * n_genes + gene];
    return total;
}

KERNEL subtract(const VALUE* values, const int* genes, const i64* offsets, const i64* groups,
                const double* weights, const int* columns, const double* table, i64 n_genes, i64 n_weights,
                i64 width, i64 sparse, VALUE* out) {
    const i64 cell = blockIdx.x;
    weights += cell * n_weights;
    if (columns) columns += cell * n_weights;
    const double* effects = table + groups[cell] * width * n_genes;
    VALUE* result = out + cell * n_genes;
    for (i64 first = threadIdx.x; first < n_genes; first += AHEAD * THREADS) {
        VALUE loaded[AHEAD];
#pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            const i64 gene = first + a * THREADS;
            loaded[a] = !sparse && gene < n_genes ? values[cell * n_genes + gene] : 0;
        }
#pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            const i64 gene = first + a * THREADS;
            if (gene < n_genes) result[gene] = loaded[a] - effect(weights, columns, effects, n_weights, n_genes, gene);
        }
    }
    if (!sparse) return;
    __syncthreads();  // the stored entries overwrite what other threads wrote for zeros
    for (i64 j = offsets[cell] + threadIdx.x; j < offsets[cell + 1]; j += THREADS)
        result[genes[j]] = values[j] - effect(weights, columns, effects, n_weights, n_genes, genes[j]);
}

KERNEL survey(const VALUE* values, const i64* offsets, double* out) {
    __shared__ double partial[4][THREADS];
    const i64 cell = blockIdx.x;
    double total = 0;
    VALUE highest = 0, depth = 0;
    bool fractional = false;
#pragma unroll 8
    for (i64 j = offsets[cell] + threadIdx.x; j < offsets[cell + 1]; j += THREADS) {
        const VALUE value = values[j];
        total += value;
        depth = -value > depth ? -value : depth;
        highest = value > highest ? value : highest;
        fractional |= value != floor(value);
    }
    const unsigned me = threadIdx.x;
    partial[0][me] = total, partial[1][me] = depth, partial[2][me] = highest, partial[3][me] = fractional;
    for (unsigned half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();  // the other half has written its partial results
        if (me >= half) continue;
        partial[0][me] += partial[0][me + half];
        for (int k = 1; k < 4; k++) partial[k][me] = fmax(partial[k][me], partial[k][me + half]);
    }
    if (me == 0)
        for (int k = 0; k < 4; k++) out[4 * cell + k] = partial[k][0];
}

// A cell's counts are mostly small numbers, so each thread first takes the logarithm of one of those.
KERNEL scaled_log1p(const VALUE* values, const int* genes, const i64* offsets,
                    const double* cell_factors, const i64* groups, const double* gene_factors, i64 n_genes,
                    VALUE* out) {
    __shared__ double known[THREADS];
    const i64 cell = blockIdx.x, start = offsets[cell], stop = offsets[cell + 1];
    const double* factors = gene_factors + groups[cell] * n_genes;
    const double cell_factor = cell_factors[cell];
    known[threadIdx.x] = log1p(threadIdx.x * cell_factor);
    __syncthreads();  // every thread reads all of `known`
    for (i64 first = start + threadIdx.x; first < stop; first += AHEAD * THREADS) {
        VALUE loaded[AHEAD];
#pragma unroll
        for (int a = 0; a < AHEAD; a++) loaded[a] = first + a * THREADS < stop ? values[first + a * THREADS] : 0;
#pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            const i64 j = first + a * THREADS;
            if (j >= stop) break;
            const int count = loaded[a] >= 0 && loaded[a] < THREADS ? (int)loaded[a] : 0;
            const double logarithm = count == loaded[a] || loaded[a] < 0 ? known[count] : log1p(loaded[a] * cell_factor);
            out[j] = logarithm * factors[genes ? genes[j] : j - start];
        }
    }
}

// `out` starts as zeros.
KERNEL scatter(const VALUE* values, const int* genes, const i64* offsets, i64 n_genes, double* out) {
    const i64 cell = blockIdx.x;
    for (i64 j = offsets[cell] + threadIdx.x; j < offsets[cell + 1]; j += THREADS)
        out[cell * n_genes + genes[j]] = values[j];
}

// One thread block per gene, its threads across the entries of each cell that has the gene.
KERNEL add_sparse_half_gram(const VALUE* values, const int* genes, const i64* offsets, const VALUE* by_gene,
                            const int* cells, const i64* gene_offsets, i64 n_genes, double* out) {
    double* total = out + blockIdx.x * n_genes;
    for (i64 k = gene_offsets[blockIdx.x]; k < gene_offsets[blockIdx.x + 1]; k++) {
        const double half = 0.5 * by_gene[k];
        for (i64 j = offsets[cells[k]] + threadIdx.x; j < offsets[cells[k] + 1]; j += THREADS)
            total[genes[j]] += half * values[j];
        __syncthreads();  // in the next cell, another thread may hold the same gene
    }
}

// One thread per element of `out`. Neighbours share a row's entries, and read a row of `right` together.
KERNEL add_sparse_product(const VALUE* values, const int* genes, const i64* offsets, const double* right,
                          i64 n_rows, i64 width, double* out) {
    const i64 element = (i64)blockIdx.x * THREADS + threadIdx.x, row = element / width, column = element % width;
    if (row >= n_rows) return;
    double total = 0;
#pragma unroll 4
    for (i64 j = offsets[row]; j < offsets[row + 1]; j++) total += values[j] * right[genes[j] * width + column];
    out[element] += total;
}

// Each entry of a row writes its place into its gene's mark. Of two that share a gene, one reads the other's.
// `faults` becomes 1 for a repeated gene, and for one outside the matrix.
KERNEL find_repeats(const int* genes, const i64* offsets, i64 n_cells, i64 n_genes, i64 n_blocks, int* marks,
                    int* faults) {
    int* own = marks + blockIdx.x * n_genes;
    for (i64 cell = blockIdx.x; cell < n_cells; cell += n_blocks) {
        const int* row = genes + offsets[cell];
        for (int checking = 0; checking < 2; checking++) {
            for (i64 j = threadIdx.x; j < offsets[cell + 1] - offsets[cell]; j += THREADS) {
                if (row[j] < 0 || row[j] >= n_genes) faults[1] = 1;
                else if (!checking) own[row[j]] = j;
                else if (own[row[j]] != j) faults[0] = 1;
            }
            __syncthreads();  // all marks are written, or all are read
        }
    }
}
