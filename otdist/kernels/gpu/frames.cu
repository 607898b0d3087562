// Rows of GIVEN values, in any layout, become lines of WORK values: one line a column, so that threads which
// take successive rows read successive addresses.

extern "C" __global__ void first_not_finite(
    const GIVEN* x, i64 n, int d, i64 row_step, i64 column_step, u64* first) {
    EACH(i, n) {
        bool finite = true;
        for (int k = 0; k < d; k++) finite &= fabs((double)x[i * row_step + k * column_step]) < ENDLESS;
        if (!finite) atomicMin(first, (u64)i);
    }
}

// Centres and scales before any precision is lost. With a positive `length`, rows are first brought to it.
extern "C" __global__ void frame(
    const GIVEN* x, i64 n, int d, i64 row_step, i64 column_step, const double* centre, double scale,
    double length, WORK* lines) {
    EACH(i, n) {
        const GIVEN* row = x + i * row_step;
        double factor = 1;
        if (length > 0) {
            double largest = 0, squares = 0;
            for (int k = 0; k < d; k++) largest = fmax(largest, fabs((double)row[k * column_step]));
            for (int k = 0; k < d; k++) {
                double share = row[k * column_step] / largest;
                squares += share * share;
            }
            factor = length / sqrt(squares) / largest;
        }
        for (int k = 0; k < d; k++) lines[k * n + i] = (WORK)((row[k * column_step] * factor - centre[k]) * scale);
    }
}
