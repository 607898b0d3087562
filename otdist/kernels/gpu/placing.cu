// Find each row's cell on projections and trees. Products are added in the CPU's order, so cells are the CPU's.

#define LEVELS 7

// `limits` holds each slice's low end, high end and bins a unit.
extern "C" __global__ void locate(
    const float* __restrict__ lines, i64 n, int d, const float* __restrict__ axes, int slices,
    const float* __restrict__ limits, double unit, unsigned short* cells, double* leaf) {
    EACH(i, n) {
        float z[AT_ONCE], outside = 0;
        for (int first = 0; first < slices; first += AT_ONCE) {
            project(lines, n, d, i, axes + (i64)first * d, z);
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++) {
                if (first + j >= slices) break;
                const float* limit = limits + 3 * (first + j);
                float inside = fminf(fmaxf(z[j], limit[0]), limit[1]);
                cells[(first + j) * n + i] = (unsigned short)fmaf(inside - limit[0], limit[2], 0.5f);
                outside += fabsf(z[j] - inside);
            }
        }
        leaf[i] = (double)(outside / slices) * unit;
    }
}

// log2 at powers of two, and linear between them.
__device__ __forceinline__ float linear_log2(float value) {
    return __fmul_rn((float)(__float_as_int(value) - (127 << 23)), 1.0f / (1 << 23));
}

__device__ __forceinline__ unsigned fine_cell(float z, float middle, float density, int resolution) {
    float position = (z - middle) * density;
    float level = linear_log2(linear_log2(fminf(fabsf(position), 8.507059173023462e37f) + 1) + 1);
    return (unsigned)floorf(fmaf(copysignf(level, position), (float)resolution, (float)(LEVELS * resolution)));
}

// A last line of cells is by the rows' L1 norms. `labels` may be null.
extern "C" __global__ void fine_cells(
    const float* __restrict__ lines, i64 n, int d, const float* __restrict__ axes, int slices,
    const float* __restrict__ middles, const float* __restrict__ densities, int resolution, const int* labels,
    unsigned* cells) {
    EACH(i, n) {
        unsigned offset = labels ? labels[i] * 2 * LEVELS * resolution : 0;
        float z[AT_ONCE], norm = 0;
        for (int first = 0; first < slices; first += AT_ONCE) {
            project(lines, n, d, i, axes + (i64)first * d, z);
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++) {
                int s = first + j;
                if (s < slices) cells[s * n + i] = offset + fine_cell(z[j], middles[s], densities[s], resolution);
            }
        }
        for (int k = 0; k < d; k++) norm += fabsf(lines[k * n + i]);
        cells[slices * n + i] = offset + fine_cell(norm, middles[slices], densities[slices], resolution);
    }
}

__device__ __forceinline__ double squared_distance(const double* lines, i64 n, int d, i64 i, const double* point) {
    double sum = 0;
    for (int k = 0; k < d; k++) {
        double gap = point[k] - lines[k * n + i];
        sum = fma(gap, gap, sum);
    }
    return sum;
}

// One tree. `children` holds each node's first child and their number. Cells count back from `root`.
extern "C" __global__ void route(
    const double* __restrict__ lines, i64 n, int d, const int* __restrict__ children,
    const double* __restrict__ centres, const double* __restrict__ means, int root, double leaf_scale,
    unsigned* cells, double* leaf) {
    EACH(i, n) {
        i64 node = 0;
        while (children[2 * node + 1]) {
            i64 first = children[2 * node], stop = first + children[2 * node + 1];
            double least = ENDLESS;
            node = first;
            for (i64 child = first; child < stop; child++) {
                double distance = squared_distance(lines, n, d, i, centres + child * d);
                if (distance < least) least = distance, node = child;
            }
        }
        cells[i] = root - node;
        leaf[i] += leaf_scale * sqrt(squared_distance(lines, n, d, i, means + node * d));
    }
}
