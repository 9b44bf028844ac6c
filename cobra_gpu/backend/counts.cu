// The draw of corrected counts. It follows kernels.cu, and count_kernels.py does the same on the CPU.
//
// Random numbers are a hash of the cell's key, the gene and the number of the draw, so they do not depend on
// blocks, threads or device. Every outcome is a comparison of one with a smooth function of the arguments: where
// exp or log differ in the last bit between devices, about one outcome in 10^15 changes.

__device__ inline double uniform_of(i64 key, i64 gene, i64 draw) {
    key ^= draw * 0x2545F4914F6CDDLL;
    unsigned x = ((unsigned)gene + (unsigned)key) * 0x9E3779B1u;
    x = (x ^ (x >> 16) ^ (unsigned)(key >> 32)) * 0x7FEB352Du;
    x = (x ^ (x >> 15)) * 0x846CA68Bu;
    return ((x ^ (x >> 16)) + 0.5) / 4294967296.0;
}

// A count with variance mean * (1 + excess): binomial, Poisson or negative binomial, by the sign of `excess`.
// All three have one recursion, which is inverted from the upper tail. Far from zero, a normal variate by the
// polar method takes its place, with the Cornish-Fisher term for the skew.
__device__ inline double variate(double uniform, double mean, double excess, i64 key, i64 gene) {
    const double base = 1 + excess, log_zero = -mean * (base != 1 ? log(base) / (base - 1) : 1.0);
    if (log_zero > -32) {
        double chance = exp(log_zero), tail = 1 - chance, drawn = 0;
        for (; uniform < tail; drawn++) {
            chance *= (mean + drawn * excess) / ((1 + excess) * (drawn + 1));
            tail -= chance;
        }
        return drawn;
    }
    for (i64 draw = 2;; draw += 2) {
        const double x = 2 * uniform_of(key, gene, draw) - 1, y = 2 * uniform_of(key, gene, draw + 1) - 1;
        const double radius = x * x + y * y;
        if (radius >= 1) continue;
        const double z = x * sqrt(-2 * log(radius) / radius);
        return fmax(floor(mean + z * sqrt(mean * (1 + excess)) + (z * z - 1) * (1 + 2 * excess) / 6 + 0.5), 0.0);
    }
}

// One thread block per cell of a dense tile.
KERNEL redraw(const double* tile, const i64* keys, const i64* groups, const double* sizes, const float* table,
              i64 n_genes, VALUE* out) {
    const i64 cell = blockIdx.x, key = keys[cell];
    const float* own = table + groups[cell] * 3 * n_genes;
    for (i64 gene = threadIdx.x; gene < n_genes; gene += THREADS) {
        const double scale = own[gene], mean = own[n_genes + gene] * sizes[cell], dispersion = own[2 * n_genes + gene];
        double count = tile[cell * n_genes + gene];
        if (count != floor(count)) count = floor(count + uniform_of(key, gene, 1));
        count = fmax(count, 0.0);
        // Thinning draws the counts that go, or those that stay if they are fewer.
        const double share = fmin(scale, 1 - scale), gain = (scale - 1) * mean / (1 + mean * dispersion);
        const double moved = scale > 1 ? gain * (1 + dispersion * count) : share * count;
        const double excess = scale > 1 ? gain * dispersion : -share;
        const double uniform = uniform_of(key, gene, 0);
        const double drawn = uniform < moved ? variate(uniform, moved, excess, key, gene) : 0;
        out[cell * n_genes + gene] = scale > 1 ? count + drawn : scale < 0.5 ? fmin(drawn, count) : fmax(count - drawn, 0.0);
    }
}
