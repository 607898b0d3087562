// Put before every other file. The launcher defines the types that are written in capitals.

typedef long long i64;
typedef unsigned long long u64;

#define THREADS 256
#define ENDLESS __longlong_as_double(0x7ff0000000000000LL)

// Any grid will do for a loop written with this.
#define EACH(i, count) \
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (i64)gridDim.x * blockDim.x)

// The sum over a block's threads, in a fixed order. Every thread must call it, and every thread gets the sum.
template <int BLOCK>
__device__ double block_sum(double value) {
    __shared__ double values[BLOCK], partial[32];
    values[threadIdx.x] = value;
    __syncthreads();
    if (threadIdx.x < 32) {
        double sum = 0;
        for (int k = threadIdx.x; k < BLOCK; k += 32) sum += values[k];
        partial[threadIdx.x] = sum;
    }
    __syncthreads();
    double total = 0;
    for (int k = 0; k < 32; k++) total += partial[k];
    return total;
}

// Adds the threads' values to a sum in global memory. Every thread must call it.
template <int BLOCK>
__device__ void add_up(double value, double* sum) {
    double total = block_sum<BLOCK>(value);
    if (threadIdx.x == 0) atomicAdd(sum, total);
}
