// Transport on a line, between sorted WORK values.

// Running shares that differ by less than this part of them are taken as equal.
#define SAME_SHARE 1.4210854715202004e-14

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

    // Numbers that are not negative order as their bits do.
    __device__ void report(double* totals) const {
        add_up<THREADS>(sum, totals);
        if (largest > totals[1]) atomicMax((u64*)totals + 1, (u64)__double_as_longlong(largest));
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
    const double* values, const i64* order, i64 n, int from_top, double* ordered, u64* last) {
    u64 own = 0;
    EACH(k, n) {
        double value = values[order[from_top ? n - 1 - k : k]];
        ordered[k] = value;
        if (value != 0) own = k;
    }
    if (last && own > *last) atomicMax(last, own);
}

// Each place's change of potential from the one before, taking sign(0) as 0. Past the `last` row with a surplus,
// the flow is only a rounding error, and adds nothing to the distance.
extern "C" __global__ void potential_steps(
    const WORK* z, const i64* order, const double* flows, i64 n, const u64* last, double* steps, double* distance) {
    double own = 0;
    EACH(k, n) {
        double gap = k ? (double)z[order[k]] - (double)z[order[k - 1]] : 0, flow = k ? flows[k - 1] : 0;
        steps[k] = flow != 0 ? -copysign(gap, flow) : 0;
        if ((u64)k <= *last) own += gap * fabs(flow);
    }
    add_up<THREADS>(own, distance);
}

extern "C" __global__ void add_in_order(const double* values, const i64* order, i64 n, double* sums) {
    EACH(k, n) sums[order[k]] += values[k];
}
