// Put before every other file. The launcher defines the types that are written in capitals.

typedef long long i64;
typedef unsigned long long u64;

#define THREADS 256
#define ENDLESS __longlong_as_double(0x7ff0000000000000LL)

// Any grid will do for a loop written with this.
#define EACH(i, count) \
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)

// The threads' values joined in a fixed order, from 0. Every thread must call it, and every thread gets the result.
// Calls may follow each other: each array is written only after a barrier that follows its last reading.
template <int BLOCK, typename Join>
__device__ double block_join(double value, Join join) {
    __shared__ double values[BLOCK], partial[32];
    values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        double some = 0;
        for (int k = threadIdx.x; k < BLOCK; k += 32) some = join(some, values[k]);
        partial[threadIdx.x] = some;
    }
    __syncthreads();
    double all = 0;
    for (int k = 0; k < 32; k++) all = join(all, partial[k]);
    return all;
}

template <int BLOCK>
__device__ double block_sum(double value) {
    return block_join<BLOCK>(value, [](double a, double b) { return a + b; });
}

// Adds the threads' values to a sum in global memory. Every thread must call it.
template <int BLOCK>
__device__ void add_up(double value, double* sum) {
    double total = block_sum<BLOCK>(value);
    if (threadIdx.x == 0) atomicAdd(sum, total);
}

#define AT_ONCE 16

template <typename T>
struct __align__(16) Four {
    T values[4];
};

// Row i's position on AT_ONCE `axes`, which are one line a column. Products are added in the CPU's order.
template <typename T>
__device__ __forceinline__ void project(
    const T* __restrict__ lines, i64 n, int d, i64 i, const T* __restrict__ axes, T* z) {
    for (int j = 0; j < AT_ONCE; j++) z[j] = 0;
    for (int k = 0; k < d; k++) {
        T value = lines[k * n + i];
#pragma unroll
        for (int j = 0; j < AT_ONCE; j += 4) {
            Four<T> factors = *(const Four<T>*)(axes + k * AT_ONCE + j);
            for (int c = 0; c < 4; c++) z[j + c] = fma(value, factors.values[c], z[j + c]);
        }
    }
}
