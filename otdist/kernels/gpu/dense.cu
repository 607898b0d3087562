// Many small entropic problems, one a block, in float64. The iteration is that of the CPU's kernel: Sinkhorn's on a
// stored kernel, with restarted momentum, absorption of large scalings, and epsilon lowered by stages.

#define EUCLIDEAN 1
#define MANHATTAN 2
#define BLOCK 128
#define LOG2_E 1.4426950408889634
#define ABSORB_AT 12
#define STAGE_TOLERANCE 1e-2
#define FLOOR -80.0
#define OWN(i, count) for (int i = threadIdx.x; i < (count); i += BLOCK)

__device__ double pair_cost(const double* x, const double* y, int d, int kind) {
    double sum = 0;
    for (int k = 0; k < d; k++) sum += kind == MANHATTAN ? fabs(x[k] - y[k]) : (x[k] - y[k]) * (x[k] - y[k]);
    return kind == EUCLIDEAN ? sqrt(sum) : sum;
}

__device__ void normalise(const double* weights, int count, double* shares) {
    double total = 0;
    OWN(i, count) total += weights[i];
    total = block_sum<BLOCK>(total);
    OWN(i, count) shares[i] = weights[i] / total;
}

// `problems` lists those to solve. Each has 3 n m + 3 n + 6 m doubles of `scratch`, from its entry of `places`.
// `figures` gets the cost, objective, marginal error, iterations and epsilon of each that is solved.
extern "C" __global__ void __launch_bounds__(BLOCK) solve_each(
    const i64* problems, const i64* places, const double* xs, const double* x_weights, const i64* x_starts,
    const double* ys, const double* y_weights, const i64* y_starts, int d, int kind, const double* epsilons,
    double share, double tolerance, int max_iterations, double* scratch, double* figures) {
    i64 problem = problems[blockIdx.x];
    const double *x = xs + x_starts[problem] * d, *y = ys + y_starts[problem] * d;
    int n = x_starts[problem + 1] - x_starts[problem], m = y_starts[problem + 1] - y_starts[problem];
    // `costs` and `columns` are by column, and `rows` by row, so that each product reads successive addresses.
    double *costs = scratch + places[blockIdx.x], *columns = costs + n * m, *rows = columns + n * m;
    double *a = rows + n * m, *f = a + n, *u = f + n;
    double *b = u + n, *g = b + m, *w = g + m, *ahead = w + m, *plain = ahead + m, *used = plain + m;

    normalise(x_weights + x_starts[problem], n, a);
    normalise(y_weights + y_starts[problem], m, b);
    __syncthreads();
    double mean_cost = 0;
    OWN(k, n * m) {
        costs[k] = pair_cost(x + (i64)(k % n) * d, y + (i64)(k / n) * d, d, kind);
        mean_cost += a[k % n] * b[k / n] * costs[k];
    }
    mean_cost = block_sum<BLOCK>(mean_cost);
    double epsilon = epsilons[problem] > 0 ? epsilons[problem] : mean_cost > 0 ? share * mean_cost : 1;
    // Epsilon times the kernel's rounding would swamp the objective.
    if (!(mean_cost < ENDLESS) || (mean_cost > 0 && epsilon > 1e7 * mean_cost)) return;
    OWN(j, m) {
        if (b[j] <= 8.673617379884035e-19) b[j] = 0;
        g[j] = ahead[j] = plain[j] = 0;
    }

    int stage = (int)fmin(log(fmax(share * mean_cost / epsilon / 2, 1.0)) / log(4.0), 1000.0);
    int iterations = 0, age = 0;
    double rate = LOG2_E / ldexp(epsilon, 2 * stage), error;
    for (bool stale = true;;) {
        if (stale) {
            OWN(j, m) w[j] = g[j] + log2(b[j]) / rate;
            __syncthreads();
            OWN(i, n) {
                double least = ENDLESS;
                for (int j = 0; j < m; j++) least = fmin(least, costs[j * n + i] - w[j]);
                f[i] = least;
                for (int j = 0; j < m; j++) {
                    double logit = fmax(rate * (least + w[j] - costs[j * n + i]), FLOOR);
                    rows[i * m + j] = columns[j * n + i] = exp2(logit);
                }
            }
            __syncthreads();
        }
        OWN(j, m) w[j] = b[j] > 0 ? exp2(ahead[j]) : 0;
        __syncthreads();
        OWN(i, n) {
            double sum = 0;
            for (int j = 0; j < m; j++) sum += columns[j * n + i] * w[j];
            u[i] = a[i] / sum;
        }
        __syncthreads();
        double missed = 0, agreement = 0, large = 0, momentum = age / (age + 3.0);
        OWN(j, m) {
            double mass = 0;
            for (int i = 0; i < n; i++) mass += rows[i * m + j] * u[i];
            mass *= w[j];
            // Near log2(b / mass), but bounded.
            double reached = ahead[j] + 2 * LOG2_E * (b[j] - mass) / (b[j] + mass + 1e-300);
            missed += fabs(b[j] - mass);
            agreement += (b[j] - mass) * (reached - plain[j]);
            used[j] = ahead[j];
            ahead[j] = reached + momentum * (reached - plain[j]);
            plain[j] = reached;
            large += fabs(ahead[j]) > ABSORB_AT;
        }
        error = block_sum<BLOCK>(missed);
        age = block_sum<BLOCK>(agreement) > 0 ? age + 1 : 0;
        bool done = error <= (stage ? fmax(tolerance, STAGE_TOLERANCE) : tolerance);
        if (++iterations >= max_iterations || (done && !stage)) break;
        stale = block_sum<BLOCK>(large) > 0 || done;
        OWN(j, stale ? m : 0) {
            g[j] += ahead[j] / rate;
            plain[j] = done ? 0 : plain[j] - ahead[j];
            ahead[j] = 0;
        }
        if (done) stage--, age = 0, rate *= 4;
    }

    double objective = 0, cost = 0;
    OWN(i, n) objective += u[i] > 0 ? a[i] * (f[i] + log2(u[i] / a[i]) / rate) : 0;
    OWN(j, m) objective += b[j] > 0 ? b[j] * (g[j] + used[j] / rate) : 0;
    // An entry at the floor stands for 0.
    OWN(k, n * m) cost += columns[k] > exp2(FLOOR + 1) ? u[k % n] * w[k / n] * columns[k] * costs[k] : 0;
    objective = block_sum<BLOCK>(objective);
    cost = block_sum<BLOCK>(cost);
    if (threadIdx.x == 0) {
        double* out = figures + 5 * problem;
        out[0] = cost, out[1] = objective, out[2] = stage ? ENDLESS : error, out[3] = iterations, out[4] = epsilon;
    }
}
