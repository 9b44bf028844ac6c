// The GPU's primitives; interface.py says what each computes. VALUE is float or double.
//
// A block of cells arrives as flat `values`, their `genes` (null if dense) and the rows' `offsets`. Sums are
// float64, in a fixed order and without atomics, so a run repeats bit for bit. Every offset is 64-bit.
// The code is plain C, free of warp intrinsics, so that the tests can execute this file on a CPU.

typedef long long i64;

#define THREADS 128  // per thread block
#define AHEAD 8      // loads that a thread issues before it uses the first, to hide memory latency
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 8)  // room for 64 registers: no spills

// Both sum kernels walk `cells`, which is sorted by group as `weights` is, in segments of `segment` cells. A segment's
// first group may be the previous segment's last, so it goes to `spare`, which add_spares then adds in order.

// One thread per gene, segment and weight. What is known of the cells is staged, so that only the values are waited for.
KERNEL add_dense_sums(const VALUE* values, const i64* cells, const i64* sorted_groups, const double* weights,
                      i64 n_cells, i64 n_genes, i64 width, i64 segment, i64 squared, double* spare, double* out) {
    __shared__ i64 row_of[THREADS], group_of[THREADS];
    __shared__ double weight_of[THREADS];
    const i64 gene = (i64)blockIdx.x * THREADS + threadIdx.x, k = blockIdx.z;
    const i64 start = blockIdx.y * segment, stop = start + segment < n_cells ? start + segment : n_cells;
    i64 group = sorted_groups[start];
    double* target = spare + (blockIdx.y * width + k) * n_genes;
    double total = 0;
    for (i64 staged = start; staged < stop; staged += THREADS) {
        const int count = stop - staged < THREADS ? stop - staged : THREADS;
        const i64 i = threadIdx.x < count ? staged + threadIdx.x : stop - 1;
        __syncthreads();  // the last cells have been read
        row_of[threadIdx.x] = cells[i] * n_genes, group_of[threadIdx.x] = sorted_groups[i];
        weight_of[threadIdx.x] = weights[i * width + k];
        __syncthreads();  // and the next have been written
        for (int first = 0; first < count && gene < n_genes; first += AHEAD) {
            VALUE loaded[AHEAD];
#pragma unroll
            for (int a = 0; a < AHEAD; a++) loaded[a] = first + a < count ? values[row_of[first + a] + gene] : 0;
#pragma unroll
            for (int a = 0; a < AHEAD; a++) {
                if (group_of[first + a] != group) {
                    target[gene] += total;
                    total = 0;
                    group = group_of[first + a];
                    target = out + (group * width + k) * n_genes;
                }
                const double value = loaded[a];
                total += weight_of[first + a] * value * (squared ? value : 1.0);
            }
        }
    }
    if (gene < n_genes) target[gene] += total;
}

// One thread block per segment and weight, its threads across a row's entries.
KERNEL add_sparse_sums(const VALUE* values, const int* genes, const i64* offsets, const i64* cells,
                       const i64* sorted_groups, const double* weights, i64 n_cells, i64 n_genes, i64 width,
                       i64 segment, i64 squared, double* spare, double* out) {
    const i64 start = blockIdx.y * segment, stop = start + segment < n_cells ? start + segment : n_cells;
    for (i64 i = start; i < stop; i++) {
        const i64 group = sorted_groups[i], last = offsets[cells[i] + 1];
        const double weight = weights[i * width + blockIdx.z];
        double* total = group == sorted_groups[start] ? spare + blockIdx.y * width * n_genes
                                                      : out + group * width * n_genes;
        total += blockIdx.z * n_genes;
        for (i64 j = offsets[cells[i]] + threadIdx.x; j < last; j += THREADS) {
            const double value = values[j];
            total[genes[j]] += weight * value * (squared ? value : 1.0);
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
    for (i64 first = 0; first < n_segments; first += AHEAD) {
        double loaded[AHEAD];
        i64 groups[AHEAD];
#pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            const i64 s = first + a < n_segments ? first + a : n_segments - 1;
            loaded[a] = s == first + a ? spare[s * width + column] : 0, groups[a] = sorted_groups[s * segment];
        }
#pragma unroll
        for (int a = 0; a < AHEAD; a++) {
            if (groups[a] != group) {
                out[group * width + column] += total;
                total = 0;
                group = groups[a];
            }
            total += loaded[a];
        }
    }
    out[group * width + column] += total;
}

// The kernels below run one thread block per cell.

// `columns` is null for dense weights.
KERNEL subtract(const VALUE* values, const int* genes, const i64* offsets, const i64* groups,
                const double* weights, const int* columns, const double* table, int n_genes, int n_weights,
                i64 width, int sparse, VALUE* out) {
    const i64 cell = blockIdx.x;
    weights += cell * n_weights;
    if (columns) columns += cell * n_weights;
    const double* effects = table + groups[cell] * width * n_genes;
    VALUE* result = out + cell * n_genes;
    for (int first = threadIdx.x; first < n_genes; first += AHEAD * THREADS) {
        VALUE loaded[AHEAD];
        double effect[AHEAD] = {};
#pragma unroll
        for (int a = 0; a < AHEAD; a++)
            loaded[a] = !sparse && first + a * THREADS < n_genes ? values[cell * n_genes + first + a * THREADS] : 0;
#pragma unroll 1
        for (int k = 0; k < n_weights; k++) {
            if (columns && weights[k] == 0) continue;
            const double* row = effects + (i64)(columns ? columns[k] : k) * n_genes + first;
#pragma unroll
            for (int a = 0; a < AHEAD; a++) effect[a] += weights[k] * (first + a * THREADS < n_genes ? row[a * THREADS] : 0);
        }
#pragma unroll
        for (int a = 0; a < AHEAD; a++)
            if (first + a * THREADS < n_genes) result[first + a * THREADS] = loaded[a] - effect[a];
    }
    if (!sparse) return;
    __syncthreads();  // the stored entries overwrite what other threads wrote for zeros
    for (i64 j = offsets[cell] + threadIdx.x; j < offsets[cell + 1]; j += THREADS) {
        double effect = 0;
#pragma unroll 1
        for (int k = 0; k < n_weights; k++)
            if (!columns || weights[k] != 0) effect += weights[k] * effects[(i64)(columns ? columns[k] : k) * n_genes + genes[j]];
        result[genes[j]] = values[j] - effect;
    }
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
