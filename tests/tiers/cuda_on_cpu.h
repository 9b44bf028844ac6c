// Enough of CUDA for g++ to build kernels.cu, and to run its thread blocks one after another.
//
// Each thread of a block is a fibre that runs until it returns or reaches __syncthreads(). They take turns in
// ascending or descending order, so code that lacks a barrier gives different results in the two orders.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads, blocks)

struct Index {
    unsigned x, y;
};
static Index threadIdx, blockIdx;

namespace emulation {
constexpr unsigned MOST_THREADS = 256, STACK_BYTES = 1 << 16;
static ucontext_t scheduler, fibres[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static bool returned[MOST_THREADS];
static std::function<void()> kernel;

static void fibre() {
    kernel();
    returned[threadIdx.x] = true;
}

static void run_block(unsigned threads, bool descending, bool has_barrier) {
    for (unsigned t = 0; has_barrier && t < threads; t++) {
        if (!fibres[t].uc_link) getcontext(&fibres[t]);
        fibres[t].uc_stack = {stacks[t], 0, STACK_BYTES};
        fibres[t].uc_link = &scheduler;
        makecontext(&fibres[t], fibre, 0);
        returned[t] = false;
    }
    for (unsigned waiting = threads; waiting;) {
        waiting = 0;
        for (unsigned turn = 0; turn < threads; turn++) {
            threadIdx.x = descending ? threads - 1 - turn : turn;
            has_barrier ? (void)swapcontext(&scheduler, &fibres[threadIdx.x]) : fibre();
            waiting += !returned[threadIdx.x];
        }
        if (waiting && waiting != threads) fputs("Only some threads reached a barrier.\n", stderr), abort();
    }
}

// Arguments arrive as the CUDA driver gets them: an array of pointers to their values.
template <class... Parameters, size_t... I>
void set_kernel(void (*function)(Parameters...), void** arguments, std::index_sequence<I...>) {
    kernel = [=] { function(*static_cast<Parameters*>(arguments[I])...); };
}

template <class... Parameters>
void launch(void (*function)(Parameters...), const unsigned* settings, void** arguments) {
    set_kernel(function, arguments, std::index_sequence_for<Parameters...>());
    for (blockIdx.y = 0; blockIdx.y < settings[1]; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < settings[0]; blockIdx.x++) run_block(settings[2], settings[3], settings[4]);
}
}  // namespace emulation

static void __syncthreads() { swapcontext(&emulation::fibres[threadIdx.x], &emulation::scheduler); }

#define EXPORT(name) \
    extern "C" void launch_##name(const unsigned* settings, void** arguments) { emulation::launch(name, settings, arguments); }
