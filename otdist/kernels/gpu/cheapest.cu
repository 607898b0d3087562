// Each row's few cheapest columns, in float64. A thread has one row, and takes AT_ONCE columns at a time.

#define EUCLIDEAN 1
#define MANHATTAN 2

// `lines` is (d, n), and `columns` is (m / AT_ONCE, d, AT_ONCE), padded at an endless price.
// `values` and `partners` are (count, n), and hold the ceiling and -1 at first.
extern "C" __global__ void cheapest_columns(
    const double* __restrict__ lines, i64 n, int d, const double* __restrict__ columns,
    const double* __restrict__ prices, i64 m, const float* row_ranges, const float* column_ranges, int calipers,
    int count, double* values, int* partners) {
    EACH(i, n) {
        double dearest = values[(count - 1) * n + i];
        for (i64 first = 0; first < m; first += AT_ONCE) {
            double sums[AT_ONCE];
            for (int j = 0; j < AT_ONCE; j++) sums[j] = 0;
            for (int k = 0; k < d; k++) {
                double own = lines[k * n + i];
#pragma unroll
                for (int j = 0; j < AT_ONCE; j++) {
                    double gap = own - columns[first * d + k * AT_ONCE + j];
                    sums[j] = KIND == MANHATTAN ? sums[j] + fabs(gap) : fma(gap, gap, sums[j]);
                }
            }
#pragma unroll
            for (int j = 0; j < AT_ONCE; j++) {
                double value = (KIND == EUCLIDEAN ? sqrt(sums[j]) : sums[j]) + prices[first + j];
                bool is_kept = value < dearest;
                for (int k = 0; is_kept && k < calipers; k++) {
                    const float *a = row_ranges + 2 * (i * calipers + k), *b = column_ranges + 2 * ((first + j) * calipers + k);
                    is_kept = a[0] <= b[1] && b[0] <= a[1];
                }
                if (!is_kept) continue;
                i64 at = (count - 1) * n + i;
                for (; at >= n && values[at - n] > value; at -= n) values[at] = values[at - n], partners[at] = partners[at - n];
                values[at] = value, partners[at] = first + j;
                dearest = values[(count - 1) * n + i];
            }
        }
    }
}
