// The Sinkhorn sweep in WORK precision, for one KIND of cost, with no matrix of pairs.
//
// A column's mass is a log-sum-exp over the rows, just as a row's potential is one over the columns. So one kernel
// runs twice, with the sides exchanged, and needs no atomics.

#define DOT 0
#define EUCLIDEAN 1
#define MANHATTAN 2
#define MATRIX 3

// A block of 16 x 16 threads takes SIDE x SIDE pairs at a time, and DEPTH coordinates of them.
#define EACH_THREAD (sizeof(WORK) == 4 ? 8 : 4)
#define SIDE (16 * EACH_THREAD)
#define DEPTH 16
#define FORBIDDEN ((WORK)-1e30)
#define LOWEST ((WORK)(sizeof(WORK) == 4 ? -120 : -1000))

__device__ __forceinline__ float power_of_two(float x) { return exp2f(x); }
__device__ __forceinline__ double power_of_two(double x) { return exp2(x); }

// A running sum of 2**logit, and of that times the logit, both relative to the largest logit so far.
template <typename T>
struct Running {
    T top, sum, moment;

    __device__ __forceinline__ void raise(T higher) {
        T drop = fmax(top - higher, (T)LOWEST), factor = power_of_two(drop);
        moment = factor * (moment + drop * sum);
        sum *= factor;
        top = higher;
    }

    __device__ __forceinline__ void merge(Running other) {
        T higher = fmax(top, other.top);
        raise(higher);
        other.raise(higher);
        sum += other.sum;
        moment += other.moment;
    }
};

// A thread's points come four in a row, so that it fetches them at once and no two threads contend for a bank.
__device__ __forceinline__ int within_tile(int thread, int k) { return 4 * thread + k % 4 + 64 * (k / 4); }

__device__ __forceinline__ void fill(
    WORK (*tile)[SIDE], const WORK* __restrict__ lines, i64 count, i64 first, int d, int depth) {
    constexpr int STEP = THREADS / SIDE;
    int i = threadIdx.x % SIDE, top = threadIdx.x / SIDE, left = first + i < count ? d - depth - top : 0;
    const WORK* point = lines + (depth + top) * count + first + i;
#pragma unroll
    for (int k = 0; k < DEPTH; k += STEP) tile[top + k][i] = k < left ? point[k * count] : 0;
}

// For each of `n` own points, the running sums over some of the `m` others, as parts[blockIdx.y][3][n]. They move from
// WORK to double after each `span` of others.
// Points are one line a coordinate. For MATRIX, the cost of (i, j) is own[i * own_step + j * other_step].
extern "C" __global__ void __launch_bounds__(THREADS, 2) partial_sums(
    const WORK* __restrict__ own, i64 n, const WORK* __restrict__ other, i64 m, int d, i64 own_step,
    i64 other_step, const WORK* __restrict__ bias, int span, double* parts) {
    __shared__ __align__(16) WORK near[DEPTH][SIDE];
    __shared__ __align__(16) WORK far[DEPTH][SIDE];
    __shared__ Running<WORK> shared[SIDE][16];
    int across = threadIdx.x % 16, down = threadIdx.x / 16;
    i64 top_row = (i64)blockIdx.x * SIDE;
    for (i64 start = (i64)blockIdx.y * span; start < m; start += (i64)gridDim.y * span) {
        i64 stop = start + span < m ? start + span : m;
        Running<WORK> running[EACH_THREAD];
#pragma unroll
        for (int r = 0; r < EACH_THREAD; r++) running[r] = {FORBIDDEN, 0, 0};

        for (i64 first = start; first < stop; first += SIDE) {
            WORK pairs[EACH_THREAD][EACH_THREAD] = {};
            for (int depth = 0; KIND != MATRIX && depth < d; depth += DEPTH) {
                __syncthreads();
                fill(near, own, n, top_row, d, depth);
                fill(far, other, m, first, d, depth);
                __syncthreads();
                int count = d - depth < DEPTH ? d - depth : DEPTH;
#pragma unroll 4
                for (int k = 0; k < count; k++) {
#pragma unroll
                    for (int r = 0; r < EACH_THREAD; r++) {
#pragma unroll
                        for (int c = 0; c < EACH_THREAD; c++) {
                            WORK u = near[k][within_tile(down, r)], v = far[k][within_tile(across, c)];
                            if (KIND == DOT) pairs[r][c] = fma(u, v, pairs[r][c]);
                            else if (KIND == EUCLIDEAN) pairs[r][c] = fma(u - v, u - v, pairs[r][c]);
                            else pairs[r][c] += fabs(u - v);
                        }
                    }
                }
            }
            WORK biases[EACH_THREAD];
#pragma unroll
            for (int c = 0; c < EACH_THREAD; c++) {
                i64 j = first + within_tile(across, c);
                biases[c] = j < stop ? bias[j] : (WORK)-ENDLESS;
            }
#pragma unroll
            for (int r = 0; r < EACH_THREAD; r++) {
                i64 i = top_row + within_tile(down, r);
                WORK highest = running[r].top;
#pragma unroll
                for (int c = 0; c < EACH_THREAD; c++) {
                    i64 j = first + within_tile(across, c);
                    WORK cost = KIND == DOT ? -pairs[r][c] : KIND == EUCLIDEAN ? sqrt(pairs[r][c]) : pairs[r][c];
                    if (KIND == MATRIX && i < n && j < stop) cost = own[i * own_step + j * other_step];
                    pairs[r][c] = biases[c] - cost;
                    highest = fmax(highest, pairs[r][c]);
                }
                running[r].raise(highest);
#pragma unroll
                for (int c = 0; c < EACH_THREAD; c++) {
                    WORK logit = fmax(pairs[r][c] - highest, LOWEST), power = power_of_two(logit);
                    running[r].sum += power;
                    running[r].moment = fma(power, logit, running[r].moment);
                }
            }
        }

#pragma unroll
        for (int r = 0; r < EACH_THREAD; r++) shared[within_tile(down, r)][across] = running[r];
        __syncthreads();
        i64 i = top_row + threadIdx.x;
        if (threadIdx.x < SIDE && i < n) {
            double* out = parts + (i64)blockIdx.y * 3 * n + i;
            Running<double> all = {FORBIDDEN, 0, 0};
            if (start >= (i64)gridDim.y * span) all = {out[0], out[n], out[2 * n]};
            for (int k = 0; k < 16; k++) {
                Running<WORK> part = shared[threadIdx.x][k];
                all.merge({part.top, part.sum, part.moment});
            }
            out[0] = all.top, out[n] = all.sum, out[2 * n] = all.moment;
        }
        __syncthreads();
    }
}

__device__ Running<double> merged(const double* parts, int count, i64 n, i64 i) {
    Running<double> all = {FORBIDDEN, 0, 0};
    for (const double* part = parts + i; count--; part += 3 * n) all.merge({part[0], part[n], part[2 * n]});
    return all;
}

// Each row's log-sum and mean logit, as figures[2][n], and its bias for the sums over rows, with its weight tilted.
// Weights are taken as multiples of the `usual` one, which all rows have if there are none.
extern "C" __global__ void finish_rows(
    const double* parts, int count, const WORK* lines, i64 n, int d, const double* weights, double usual,
    double slope, double level, int capped, double least_tilt, double* figures, WORK* bias) {
    EACH(i, n) {
        Running<double> all = merged(parts, count, n, i);
        // The part of a squared distance that depends on the row alone was left out of the logits.
        double half_square = 0;
        for (int k = 0; KIND == DOT && k < d; k++) half_square += (double)lines[k * n + i] * lines[k * n + i] / 2;
        figures[i] = all.top - half_square + log2(all.sum);
        figures[n + i] = all.top - half_square + all.moment / all.sum;
        double tilt = fmin(fmax(slope * (figures[i] - level), least_tilt), 1000.0);
        if (capped) tilt -= log2(1 + exp2(tilt));
        bias[i] = (WORK)((weights ? log2(weights[i] / usual) : 0) + tilt - all.top - log2(all.sum));
    }
}

extern "C" __global__ void finish_columns(
    const double* parts, int count, i64 m, const WORK* bias, double usual, double* mass) {
    EACH(j, m) {
        Running<double> all = merged(parts, count, m, j);
        // Like the CPU's, the mass has a floor, so that a starved column takes a long but finite step.
        mass[j] = usual * all.sum * exp2(fmax(all.top + bias[j], (double)LOWEST));
    }
}

// What the host needs of the rows, as sums[blockIdx.x][5], in the order of `RowSums`, but with log2 of what is sent as
// a top and a sum. A row's share is its weight times `unit`.
extern "C" __global__ void sum_rows(
    const double* figures, i64 n, const double* weights, double unit, double slope, double level, int capped,
    double most_sent, double* sums) {
    __shared__ Running<double> threads[THREADS];
    double log_sums = 0, logits = 0, growth = 0;
    Running<double> sent = {-1e300, 0, 0};
    EACH(i, n) {
        double share = weights ? weights[i] * unit : unit, log_sum = figures[i], tilt = slope * (log_sum - level);
        if (capped) {
            // What a row does not send goes to one more column, whose logit is the level.
            double both = log2(1 + exp2(-fabs(tilt)));
            log_sum = fmax(log_sum, level) + both;
            tilt = fmin(tilt, 0.0) - both;
        }
        log_sums += share * log_sum;
        logits += fmin(share * exp2(fmin(tilt, 1000.0)), most_sent) * figures[n + i];
        growth += share * expm1(0.6931471805599453 * fmin(tilt, 1000.0));
        if (share > 0) sent.merge({tilt, share, 0});
    }
    threads[threadIdx.x] = sent;
    log_sums = block_sum<THREADS>(log_sums), logits = block_sum<THREADS>(logits), growth = block_sum<THREADS>(growth);
    if (threadIdx.x == 0) {
        for (int k = 1; k < THREADS; k++) sent.merge(threads[k]);
        double* out = sums + 5 * blockIdx.x;
        out[0] = log_sums, out[1] = logits, out[2] = growth, out[3] = sent.top, out[4] = sent.sum;
    }
}
