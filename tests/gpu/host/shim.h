// Enough of CUDA to run the kernels' source on the host. A block's threads are coroutines that run one at a time,
// up to each barrier. Their order is reversed at random, so that a missing barrier changes the result.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <ucontext.h>
#include <utility>
#include <vector>

using std::copysign, std::exp2, std::fabs, std::fma, std::fmax, std::fmin, std::sqrt;

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct alignas(16) float4 {
    float x, y, z, w;
};

static struct {
    unsigned x, y;
} threadIdx, blockIdx, blockDim, gridDim;

template <typename To, typename From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline int __float_as_int(float value) { return same_bits<int>(value); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __longlong_as_double(long long value) { return same_bits<double>(value); }
inline float __fmul_rn(float a, float b) { return a * b; }

inline void atomicAdd(double* place, double value) { *place += value; }
inline void atomicAdd(int* place, int value) {
    if (__builtin_add_overflow(*place, value, place)) std::abort();
}
inline void atomicMin(unsigned long long* place, unsigned long long value) { *place = std::min(*place, value); }
inline void atomicMax(unsigned long long* place, unsigned long long value) { *place = std::max(*place, value); }

namespace host {

enum Status { LAUNCHED, WRONG_ARGUMENTS, DIVERGENT_BARRIER };

constexpr int MOST_THREADS = 1024, STACK = 1 << 15;
static ucontext_t scheduler, threads[MOST_THREADS];
static char stacks[MOST_THREADS][STACK];
static std::function<void()> kernel;
static unsigned finished;

static void thread_body() {
    kernel();
    finished++;
}

static Status run_block() {
    for (unsigned t = 0; t < blockDim.x; t++) {
        if (!threads[t].uc_link) getcontext(&threads[t]);
        threads[t].uc_stack = {stacks[t], 0, STACK};
        threads[t].uc_link = &scheduler;
        makecontext(&threads[t], thread_body, 0);
    }
    for (finished = 0; !finished;) {
        bool reversed = std::rand() & 1;
        for (unsigned t = 0; t < blockDim.x; t++) {
            threadIdx.x = reversed ? blockDim.x - 1 - t : t;
            swapcontext(&scheduler, &threads[threadIdx.x]);
        }
    }
    return finished == blockDim.x ? LAUNCHED : DIVERGENT_BARRIER;
}

// As Python describes an argument: 'f' for floating point or 'i' for an integer or address, and its size.
template <typename T>
bool fits(const char* described) {
    return described[0] == (std::is_floating_point_v<T> ? 'f' : 'i') && described[1] == '0' + sizeof(T);
}

template <typename... Parameters, size_t... k>
Status prepare(void (*function)(Parameters...), void** values, const char* types, std::index_sequence<k...>) {
    if (std::strlen(types) != 2 * sizeof...(k) || !(fits<Parameters>(types + 2 * k) && ...)) return WRONG_ARGUMENTS;
    kernel = [=] { function(*static_cast<Parameters*>(values[k])...); };
    return LAUNCHED;
}

template <typename... Parameters>
int launch(void (*function)(Parameters...), const unsigned* shape, void** values, const char* types) {
    Status status = prepare(function, values, types, std::index_sequence_for<Parameters...>());
    gridDim = {shape[0], shape[1]}, blockDim = {shape[2], 1};
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; !status && blockIdx.x < gridDim.x; blockIdx.x++) status = run_block();
    return status;
}

}  // namespace host

inline void __syncthreads() { swapcontext(&host::threads[threadIdx.x], &host::scheduler); }

#define LAUNCHER(name) \
    extern "C" int launch_##name(const unsigned* shape, void** values, const char* types) { \
        return host::launch(name, shape, values, types); \
    }
