// Enough of CUDA to run the kernels' source on the host. A block's threads are coroutines that run one at a time,
// up to each barrier. Their order is reversed at random, so that a missing barrier changes the result.

#include <cmath>
#include <csetjmp>
#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <ucontext.h>
#include <utility>

using std::copysign, std::exp2, std::fabs, std::fma, std::fmax, std::fmin, std::sqrt;

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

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
// Never fused with an addition, as other products may be, here and on a device.
inline float __fmul_rn(float a, float b) {
    volatile float product = a * b;
    return product;
}

inline void atomicAdd(double* place, double value) { *place += value; }
inline void atomicAdd(int* place, int value) {
    if (__builtin_add_overflow(*place, value, place)) std::abort();
}
inline void atomicMin(unsigned long long* place, unsigned long long value) { if (value < *place) *place = value; }
inline void atomicMax(unsigned long long* place, unsigned long long value) { if (value > *place) *place = value; }

namespace host {

enum Status { LAUNCHED, WRONG_ARGUMENTS, DIVERGENT_BARRIER };

constexpr int MOST_THREADS = 1024, STACK = 1 << 15;
static char stacks[MOST_THREADS][STACK];
// Jumps are used in place of swapcontext, which makes a system call each time.
static jmp_buf scheduler, threads[MOST_THREADS];
static void (*kernel)();
static void** arguments;
static unsigned made, finished;

static void pass(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

static void thread_body() {
    for (;; finished++) {
        pass(threads[threadIdx.x], scheduler);
        kernel();
    }
}

static void make_thread() {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[threadIdx.x], context.uc_stack.ss_size = STACK;
    makecontext(&context, thread_body, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

static Status run_block() {
    for (; made < blockDim.x; made++) threadIdx.x = made, make_thread();
    for (finished = 0; !finished;) {
        bool reversed = std::rand() & 1;
        for (unsigned t = 0; t < blockDim.x; t++) {
            threadIdx.x = reversed ? blockDim.x - 1 - t : t;
            pass(scheduler, threads[threadIdx.x]);
        }
    }
    if (finished == blockDim.x) return LAUNCHED;
    made = 0;
    return DIVERGENT_BARRIER;
}

// As Python describes an argument: 'f' for floating point or 'i' for an integer or address, and its size.
template <typename T>
bool fits(const char* described) {
    return described[0] == (std::is_floating_point_v<T> ? 'f' : 'i') && described[1] == '0' + sizeof(T);
}

template <typename... Parameters, size_t... k>
Status prepare(void (*function)(Parameters...), void** values, const char* types, std::index_sequence<k...>) {
    if (std::strlen(types) != 2 * sizeof...(k) || !(fits<Parameters>(types + 2 * k) && ...)) return WRONG_ARGUMENTS;
    static void (*chosen)(Parameters...);
    chosen = function, arguments = values;
    kernel = [] { chosen(*static_cast<Parameters*>(arguments[k])...); };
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

inline void __syncthreads() { host::pass(host::threads[threadIdx.x], host::scheduler); }

#define LAUNCHER(name) \
    extern "C" int launch_##name(const unsigned* shape, void** values, const char* types) { \
        return host::launch(name, shape, values, types); \
    }
