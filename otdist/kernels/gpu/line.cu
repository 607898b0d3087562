// Transport on a line, between sorted WORK values.

// Running shares that differ by less than this part of them are taken as equal.
#define SAME_SHARE 1.4210854715202004e-14

// z[s * total + start + i] is row i's position on axis s. cuBLAS would not do: a setting can lower it to three digits,
// and equal rows in blocks of different lengths need not get equal positions from it.
extern "C" __global__ void positions(
    const WORK* __restrict__ lines, i64 n, int d, const WORK* __restrict__ axes, int slices, i64 start, i64 total,
    WORK* z) {
    EACH(i, n) {
        WORK found[AT_ONCE];
        for (int first = 0; first < slices; first += AT_ONCE) {
            project(lines, n, d, i, axes + (i64)first * d, found);
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++)
                if (first + j < slices) z[(first + j) * total + start + i] = found[j];
        }
    }
}

// Raises a number in global memory to the largest of the threads' values. Every thread must call it.
__device__ void raise_to(double value, double* largest) {
    value = block_join<THREADS>(value, [](double a, double b) { return fmax(a, b); });
    // Numbers that are not negative order as their bits do.
    if (threadIdx.x == 0) atomicMax((u64*)largest, (u64)__double_as_longlong(value));
}

// Sorted values seen from one end, with the running sums of their weights from there; null for equal weights.
struct Line {
    const WORK* values;
    const double* sums;
    i64 count;
    bool from_top;
    double limit;

    __device__ double value(i64 k) const { return values[from_top ? count - 1 - k : k]; }

    __device__ double share(i64 k) const {
        return k < 0 ? 0 : fmin(sums ? sums[k] / sums[count - 1] : (double)(k + 1) / count, limit);
    }

    // The first place whose share is at least `wanted`.
    __device__ i64 reach(double wanted) const {
        i64 low = 0, high = count - 1;
        if (!sums) {
            i64 near = (i64)(wanted * count);
            low = near > 2 ? near - 2 : 0, high = near < high ? near + 1 : high;
        }
        while (low < high) {
            i64 middle = (low + high) / 2;
            if (share(middle) < wanted) low = middle + 1;
            else high = middle;
        }
        return low;
    }
};

struct Cost {
    double p, scale, sum, largest;

    __device__ void add(double mass, double gap) {
        if (!(mass > 0)) return;
        double size = fabs(gap) / scale;
        sum += mass * (p == 1 ? size : p == 2 ? size * size : pow(size, p));
        largest = fmax(largest, fabs(gap));
    }

    __device__ void report(double* totals) const {
        add_up<THREADS>(sum, totals);
        raise_to(largest, totals + 1);
    }
};

// totals[0] += the sum of mass * (|gap| / scale)**p, and totals[1] = the widest gap that carries mass.
extern "C" __global__ void even_cost(const WORK* x, const WORK* y, i64 n, double p, double scale, double* totals) {
    Cost cost = {p, scale, 0, 0};
    double mass = 1.0 / n;
    EACH(i, n) cost.add(mass, (double)x[i] - (double)y[i]);
    cost.report(totals);
}

// The same for the mass up to the share `limit`, from either end. Each value's running share ends one stretch of
// the monotone plan, so a thread finds that stretch by a search in the other line.
extern "C" __global__ void uneven_cost(
    const WORK* x, const double* x_sums, i64 n, const WORK* y, const double* y_sums, i64 m, int from_top,
    double limit, double p, double scale, double* totals) {
    Line first = {x, x_sums, n, from_top != 0, limit}, second = {y, y_sums, m, from_top != 0, limit};
    Cost cost = {p, scale, 0, 0};
    EACH(t, n + m) {
        Line own = t < n ? first : second, other = t < n ? second : first;
        i64 i = t < n ? t : t - n;
        double end = own.share(i), before = own.share(i - 1);
        if (end <= before) continue;
        i64 j = other.reach(end);
        double across = other.share(j - 1);
        bool counted = t >= n && other.share(j) == end, tied = across > before && end - across <= SAME_SHARE * end;
        if (!counted && !tied) cost.add(end - fmax(before, across), own.value(i) - other.value(j));
    }
    cost.report(totals);
}

// ordered[k] = values[order[k]], or with `from_top` the reverse. `last` gets the last place that is not 0.
extern "C" __global__ void arrange(
    const double* values, const i64* order, i64 n, int from_top, double* ordered, double* last) {
    double own = 0;
    EACH(k, n) {
        double value = values[order[from_top ? n - 1 - k : k]];
        ordered[k] = value;
        if (value != 0) own = k;
    }
    if (last) raise_to(own, last);
}

// A sum with its rounding error. A plain parallel scan rounds each running sum in its own way, so that a weight of 0
// could seem to carry mass, and equal shares could differ by more than SAME_SHARE.
struct Sum {
    double value, error;

    __device__ void add(Sum other) {
        double sum = value + other.value, taken = sum - value;
        error += (value - (sum - taken)) + (other.value - taken) + other.error;
        value = sum;
    }
};

// A block takes THREADS * RUN values, RUN in a row for each thread.
#define RUN 16

__device__ i64 run_start() { return ((i64)blockIdx.x * THREADS + threadIdx.x) * RUN; }

__device__ Sum run_sum(const double* values, i64 n) {
    Sum sum = {0, 0};
    for (i64 k = run_start(); k < run_start() + RUN && k < n; k++) sum.add({values[k], 0});
    return sum;
}

// The sum over the threads before `stop`. Every thread must call it.
__device__ Sum sum_before(Sum own, int stop) {
    __shared__ Sum each[THREADS], sixteens[THREADS / 16];
    __syncthreads();
    each[threadIdx.x] = own;
    __syncthreads();
    if (threadIdx.x % 16 == 0) {
        for (int k = 1; k < 16; k++) own.add(each[threadIdx.x + k]);
        sixteens[threadIdx.x / 16] = own;
    }
    __syncthreads();
    Sum sum = {0, 0};
    for (int k = 0; k < stop / 16; k++) sum.add(sixteens[k]);
    for (int k = stop - stop % 16; k < stop; k++) sum.add(each[k]);
    return sum;
}

extern "C" __global__ void block_totals(const double* values, i64 n, double* totals) {
    Sum sum = sum_before(run_sum(values, n), THREADS);
    if (threadIdx.x == 0) totals[2 * blockIdx.x] = sum.value, totals[2 * blockIdx.x + 1] = sum.error;
}

// Replaces the values by their running sums.
extern "C" __global__ void accumulate(const double* totals, i64 n, double* values) {
    Sum earlier = {0, 0};
    for (unsigned b = threadIdx.x; b < blockIdx.x; b += THREADS) earlier.add({totals[2 * b], totals[2 * b + 1]});
    Sum sum = sum_before(earlier, THREADS);
    sum.add(sum_before(run_sum(values, n), threadIdx.x));
    for (i64 k = run_start(); k < run_start() + RUN && k < n; k++) {
        sum.add({values[k], 0});
        values[k] = sum.value + sum.error;
    }
}

// Each place's change of potential from the one before, taking sign(0) as 0. Past the `last` row with a surplus,
// the flow is only a rounding error, and adds nothing to the distance.
extern "C" __global__ void potential_steps(
    const WORK* z, const i64* order, const double* flows, i64 n, const double* last, double* steps,
    double* distance) {
    double own = 0;
    EACH(k, n) {
        double gap = k ? (double)z[order[k]] - (double)z[order[k - 1]] : 0, flow = k ? flows[k - 1] : 0;
        steps[k] = flow != 0 ? -copysign(gap, flow) : 0;
        if (k <= *last) own += gap * fabs(flow);
    }
    add_up<THREADS>(own, distance);
}

extern "C" __global__ void add_in_order(const double* values, const i64* order, i64 n, double* sums) {
    EACH(k, n) sums[order[k]] += values[k];
}
