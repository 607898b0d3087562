// Improve a matching within blocks of pairs, by Bertsekas's auction. A thread has one row, and all rows bid at once.

#define PHASES 3
#define MOST_ROUNDS (32 * PAIRS)
#define LARGEST_FIRST_BID 1024

// `x` and `y` are (pairs, d), in the blocks' order. Each pair's row takes the `y` of the pair in `sources`.
extern "C" __global__ void __launch_bounds__(PAIRS) improve_blocks(
    const double* x, const double* y, i64 n, int d, float* scratch, int* sources) {
    __shared__ float prices[PAIRS], gains[PAIRS], before[PAIRS];
    __shared__ int owners[PAIRS], held[PAIRS], is_kept[PAIRS], waiting[2];
    __shared__ u64 bids[PAIRS];
    i64 first = (i64)blockIdx.x * PAIRS;
    int row = threadIdx.x, count = n - first < PAIRS ? n - first : PAIRS;
    bool is_real = row < count;
    x += first * d, y += first * d;
    // By column and then row, so that the threads of a warp read side by side.
    float* costs = scratch + first * PAIRS + row;

    for (int j = 0; j < count; j++) costs[j * PAIRS] = 0;
    for (int k = 0; k < d; k++) {
        // Moving either side as a whole changes no choice, and leaves float32 its digits for those that matter.
        double move = block_sum<PAIRS>(is_real ? y[row * d + k] - x[row * d + k] : 0) / count;
        float own = is_real ? x[row * d + k] - x[k] : 0;
        prices[row] = is_real ? y[row * d + k] - x[k] - move : 0;
        __syncthreads();
        for (int j = 0; j < count; j++) costs[j * PAIRS] += (prices[j] - own) * (prices[j] - own);
    }
    float present = is_real ? costs[row * PAIRS] : 0;
    // The mean over the present pairs, less any so far apart that they would make the auction coarse for the rest.
    double mean = block_sum<PAIRS>(present) / count;
    double usual = block_sum<PAIRS>(present <= 64 * mean ? present : 0) / count;
    float step = 0.5 * (usual > 0 ? usual : mean);
    bool is_solved = count > 1 && step > 0 && step < 1e30;

    prices[row] = 0;
    for (int phase = 0; is_solved && phase < PHASES; phase++, step /= 6) {
        __syncthreads();
        owners[row] = held[row] = -1, bids[row] = 0, waiting[row % 2] = 0;
        for (int round = 0;; round++) {
            __syncthreads();
            int column = -1;
            float price = 0;
            if (is_real && held[row] < 0) {
                float least = ENDLESS, second = ENDLESS;
                for (int j = 0; j < count; j++) {
                    float sum = costs[j * PAIRS] + prices[j];
                    second = fmin(second, fmax(sum, least));
                    if (sum < least) least = sum, column = j;
                }
                column = column < 0 ? row : column;
                price = prices[column] + fmin(second - least, fmax(prices[column], LARGEST_FIRST_BID * step)) + step;
                // The bits of a positive float rise with it, and the row breaks ties.
                atomicMax(bids + column, (u64)__float_as_int(price) << 32 | row);
                waiting[round % 2] = 1;
            }
            __syncthreads();
            if (!waiting[round % 2] || round == MOST_ROUNDS) {
                is_solved = !waiting[round % 2];
                break;
            }
            waiting[(round + 1) % 2] = 0;
            if (column >= 0 && bids[column] == ((u64)__float_as_int(price) << 32 | row)) {
                if (owners[column] >= 0) held[owners[column]] = -1;
                owners[column] = row, held[row] = column, prices[column] = price;
            }
        }
    }

    // Each cycle of changes is kept only if it gains. Its first row decides, so that all its rows agree.
    __syncthreads();
    is_kept[row] = 0, before[row] = present;
    gains[row] = is_solved && is_real ? present - costs[held[row] * PAIRS] : 0;
    __syncthreads();
    if (is_solved && is_real) {
        double gain = gains[row], total = before[row];
        int j = held[row];
        for (; j > row; j = held[j]) gain += gains[j], total += before[j];
        if (j == row && gain > 1e-5 * total) {
            do is_kept[j = held[j]] = 1;
            while (j != row);
        }
    }
    __syncthreads();
    if (is_real) sources[first + row] = first + (is_kept[row] ? held[row] : row);
}
