// Move between rows and tables that hold one value a slice and cell. cells[s * n + i], of type CELL, is row i's
// cell on slice s. A block takes BLOCK * ROWS rows, and keeps a tile of a few slices in shared memory.

#define BLOCK 512
#define ROWS 16
#define TILE 5120
#define ROW(r) ((i64)blockIdx.x * (BLOCK * ROWS) + (r) * BLOCK + threadIdx.x)
// Whether that row exists, in a form that takes one register for all of a thread's rows.
#define HAS_ROW(r) ((r) * BLOCK < rows_from(ROW(0), n))

__device__ __forceinline__ int rows_from(i64 row, i64 n) {
    return (int)(n - row < BLOCK * ROWS ? n - row : BLOCK * ROWS);
}

union Tile {
    double values[TILE];
    int limbs[2][TILE];

    __device__ __forceinline__ void add(int place, int high, int low) {
        atomicAdd(&limbs[0][place], high);
        if (low) atomicAdd(&limbs[1][place], low);
    }
};

// This thread's cells on one slice, all asked for before any is used.
__device__ __forceinline__ void fetch(const CELL* __restrict__ line, i64 n, unsigned* found) {
    const CELL* own = line + ROW(0);
#pragma unroll
    for (int r = 0; r < ROWS; r++) found[r] = HAS_ROW(r) ? own[r * BLOCK] : 0;
}

// table[s, cells[s, i]] += mass, for this thread's rows.
//
// Only 32-bit integers have a native atomic addition in shared memory, so a mass is split into two of them, in
// units that the block's total sets. Sums within a block are then exact, and each mass keeps about 33 bits.
// One that would keep under 24, or whose cell lies outside the middle of a table too wide for the tile, goes
// straight to the float64 table.
__device__ __forceinline__ void add_masses(
    const CELL* __restrict__ cells, i64 n, int slices, int width, const double* mass, Tile& tile, double* table) {
    double total = 0;
#pragma unroll
    for (int r = 0; r < ROWS; r++) total += fabs(mass[r]);
    total = block_sum<BLOCK>(total);
    double unit = ldexp(1.0, ilogb(fmin(fmax(total, 1e-280), 1e308)) - 29), units = 1 / unit;
    int high[ROWS], low[ROWS];
    bool faint = false;
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        double scaled = fabs(mass[r] * units) >= 128 && total < 1e308 ? mass[r] * units : 0;
        high[r] = (int)rint(scaled);
        low[r] = (int)rint((scaled - high[r]) * 65536);
        faint |= !high[r] && mass[r] != 0;
    }
    int window = width < TILE ? width : TILE, start = (width - window) / 2, together = TILE / window;
    for (int first = 0; first < slices; first += together) {
        int count = slices - first < together ? slices - first : together;
        for (int k = threadIdx.x; k < count * window; k += BLOCK) tile.limbs[0][k] = tile.limbs[1][k] = 0;
        __syncthreads();
        for (int s = 0; s < count; s++) {
            unsigned found[ROWS];
            fetch(cells + (first + s) * n, n, found);
            if (!faint && window == width && HAS_ROW(ROWS - 1)) {
                // The usual case needs no test for each row.
#pragma unroll
                for (int r = 0; r < ROWS; r++) tile.add(s * window + found[r], high[r], low[r]);
                continue;
            }
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                unsigned place = found[r] - start;
                if (high[r] && place < (unsigned)window) tile.add(s * window + place, high[r], low[r]);
                else if (mass[r] != 0) atomicAdd(table + (i64)(first + s) * width + found[r], mass[r]);
            }
        }
        __syncthreads();
        // Each thread clears next the very entries that it reads here, so no barrier is needed between.
        for (int k = threadIdx.x; k < count * window; k += BLOCK) {
            // Only whole lines share the tile, so it is one stretch of the table.
            double sum = tile.limbs[0][k] + tile.limbs[1][k] * (1.0 / 65536);
            if (sum != 0) atomicAdd(table + (i64)first * width + start + k, sum * unit);
        }
    }
}

// sums[r] = the sum over slices of table[s, cells[s, row r]].
__device__ __forceinline__ void look_up(
    const CELL* __restrict__ cells, i64 n, int slices, int width, const double* __restrict__ table, Tile& tile,
    double* sums) {
    bool fits = width <= TILE;
    int together = fits ? TILE / width : slices;
#pragma unroll
    for (int r = 0; r < ROWS; r++) sums[r] = 0;
    for (int first = 0; first < slices; first += together) {
        int count = slices - first < together ? slices - first : together;
        const double* part = table + (i64)first * width;
        for (int k = threadIdx.x; fits && k < count * width; k += BLOCK) tile.values[k] = part[k];
        __syncthreads();
        for (int s = 0; s < count; s++) {
            unsigned found[ROWS];
            fetch(cells + (first + s) * n, n, found);
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                sums[r] += fits ? tile.values[s * width + found[r]] : part[(i64)s * width + found[r]];
        }
        __syncthreads();
    }
}

// Without `masses`, every row counts as 1.
extern "C" __global__ void __launch_bounds__(BLOCK) scatter(
    const CELL* cells, i64 n, int slices, int width, const double* masses, double* table) {
    __shared__ Tile tile;
    double mass[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) mass[r] = !HAS_ROW(r) ? 0 : masses ? masses[ROW(r)] : 1;
    add_masses(cells, n, slices, width, mass, tile, table);
}

// The FastSBS pass: each row's probability `mu` and `surplus`, and, unless it is null, the surplus's `histogram`.
extern "C" __global__ void __launch_bounds__(BLOCK) include(
    const CELL* cells, i64 n, int slices, int width, const double* potentials, const double* leaf,
    const unsigned short* groups, const double* offsets, const double* weights, double neutral, double age,
    double per_size, double per_population, double* mu, double* surplus, double* histogram) {
    __shared__ Tile tile;
    double values[ROWS];
    look_up(cells, n, slices, width, potentials, tile, values);
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        i64 i = ROW(r);
        if (HAS_ROW(r)) {
            double pull = offsets[groups[i]] - values[r] - neutral, hold = age * leaf[i];
            double probability = 1 / (1 + exp(-(neutral + (pull - fmin(fmax(pull, -hold), hold)))));
            mu[i] = probability;
            surplus[i] = values[r] = (probability * per_size - per_population) * weights[groups[i]];
        } else {
            values[r] = 0;
        }
    }
    if (histogram) add_masses(cells, n, slices, width, values, tile, histogram);
}

extern "C" __global__ void mark_resting(const double* mu, i64 n, double rate, double* marks) {
    EACH(i, n) marks[i] = fabs(mu[i] - rate) <= 1e-12 * rate;
}

extern "C" __global__ void absolute_dot(const double* lengths, const double* flows, i64 n, double* sum) {
    double own = 0;
    EACH(i, n) own += lengths[i] * fabs(flows[i]);
    add_up<THREADS>(own, sum);
}
