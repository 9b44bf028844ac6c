// The CUDA runtime and driver calls that CuPy makes, with the C signatures of its Cython wrappers.
// Device memory is host memory, and all work is done at once. Callers hold the GIL, so nothing here races.
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ptx.h"

typedef struct PyObject PyObject;
extern PyObject _Py_NoneStruct, *PyExc_RuntimeError;
void Py_IncRef(PyObject*);
PyObject* PyErr_Format(PyObject*, const char*, ...);
const char *PyBytes_AsString(PyObject*), *PyUnicode_AsUTF8(PyObject*);

s64 software_waits, software_launches, software_uploaded, software_downloaded, software_allocated;
s64 software_memory = 64ll << 30, software_descending;

PyObject* software_none(void) { return Py_IncRef(&_Py_NoneStruct), &_Py_NoneStruct; }
s64 software_zero(void) { return 0; }
s64 software_one(void) { return 1; }
s64 software_driverGetVersion(void) { return 13000; }
s64 software_runtimeGetVersion(void) { return 13000; }
s64 software_funcGetAttribute(int attribute) { return attribute == 0 ? 1024 : 0; }  // the most threads

s64 software_deviceGetAttribute(int attribute) {  // an H100's, by their numbers in cudaDeviceAttr
    static const int values[256] = {[1] = 1024, 1024, 1024, 64, INT32_MAX, 65535, 65535, 49152,
                                    [10] = 32, [16] = 132, [75] = 9};
    return values[attribute];
}

PyObject* software_properties;
PyObject* software_getDeviceProperties(void) { return Py_IncRef(software_properties), software_properties; }

// Memory

void* software_hostAlloc(size_t bytes) {
    void* memory;
    return posix_memalign(&memory, 512, bytes) ? NULL : memory;
}
PyObject* software_freeHost(void* memory) { return free(memory), software_none(); }
s64 software_pointerGetMemoryType(void) { return 0; }  // as for pageable memory

void* software_malloc(size_t bytes) {
    void* memory = software_hostAlloc(bytes);
    software_allocated += malloc_usable_size(memory);
    return memset(memory, 0xFF, bytes);  // NaN or -1, so that reading it unwritten shows
}
void* software_mallocManaged(size_t bytes) { return software_malloc(bytes); }
PyObject* software_free(void* memory) {
    software_allocated -= malloc_usable_size(memory);
    return software_freeHost(memory);
}

PyObject* software_memset(void* memory, int byte, size_t bytes) { return memset(memory, byte, bytes), software_none(); }
PyObject* software_memsetAsync(void* memory, int byte, size_t bytes) { return software_memset(memory, byte, bytes); }

// The host waits at each copy to it, and at each synchronisation but the one that ends such a copy.
static __thread int just_downloaded;

PyObject* software_memcpy(void* to, const void* from, size_t bytes, int kind) {
    enum { TO_DEVICE = 1, TO_HOST = 2 };
    memmove(to, from, bytes);
    if (kind == TO_DEVICE) software_uploaded += bytes;
    if (kind == TO_HOST) software_downloaded += bytes, software_waits++;
    just_downloaded = kind == TO_HOST;
    return software_none();
}
PyObject* software_memcpyAsync(void* to, void* from, size_t bytes, int kind) { return software_memcpy(to, from, bytes, kind); }

PyObject* software_streamSynchronize(void) {
    software_waits += !just_downloaded;
    just_downloaded = 0;
    return software_none();
}
PyObject* software_deviceSynchronize(void) { return software_streamSynchronize(); }
PyObject* software_eventSynchronize(void) { return software_streamSynchronize(); }

// Kernels

enum { MOST_THREADS = 1024, WARP = 32 };
u32 ntid[3], ctaid[3], nctaid[3];
char shared[1 << 18] __attribute__((aligned(64)));
static struct Thread threads[MOST_THREADS];
static u32 n_threads;

void* software_moduleLoadData(PyObject* path) {
    void* library = dlopen(PyBytes_AsString(path), RTLD_NOW);
    return library ? library : PyErr_Format(PyExc_RuntimeError, "%s", dlerror());
}

void* software_moduleGetFunction(void* library, PyObject* name) {
    char symbol[4096];
    snprintf(symbol, sizeof symbol, "kernel_%s", PyUnicode_AsUTF8(name));
    void* kernel = dlsym(library, symbol);
    return kernel ? kernel : PyErr_Format(PyExc_RuntimeError, "%s", dlerror());
}

// Each thread runs as far as it can before the next starts. So a kernel that lacks a barrier gives different
// results in ascending and descending order.
static void run_block(const struct Kernel* kernel, char** arguments, char* registers) {
    for (u32 t = 0; t < n_threads; t++) threads[t].resume = 0, threads[t].stop = RUNNING;
    for (u32 released = RUNNING, next; released != ENDED; released = next) {
        next = ENDED;
        for (u32 turn = 0; turn < n_threads; turn++) {
            struct Thread* thread = &threads[software_descending ? n_threads - 1 - turn : turn];
            if (thread->stop == released)
                thread->stop = kernel->run(arguments, thread, registers + thread->index * kernel->register_bytes);
            if (thread->stop < next) next = thread->stop;
        }
    }
}

PyObject* software_launchKernel(const struct Kernel* kernel, u32 grid_x, u32 grid_y, u32 grid_z, u32 x, u32 y, u32 z,
                                u32 shared_bytes, void* stream, char** arguments) {
    n_threads = x * y * z;
    if (grid_x - 1 >= INT32_MAX || grid_y - 1 >= 65535 || grid_z - 1 >= 65535 || n_threads - 1 >= MOST_THREADS)
        return PyErr_Format(PyExc_RuntimeError, "A launch is empty or beyond CUDA's limits.");
    nctaid[0] = grid_x, nctaid[1] = grid_y, nctaid[2] = grid_z, ntid[0] = x, ntid[1] = y, ntid[2] = z;
    for (u32 t = 0; t < n_threads; t++) threads[t] = (struct Thread){{t % x, t / x % y, t / x / y}, t};
    char* registers = malloc(n_threads * kernel->register_bytes);
    for (ctaid[2] = 0; ctaid[2] < grid_z; ctaid[2]++)
        for (ctaid[1] = 0; ctaid[1] < grid_y; ctaid[1]++)
            for (ctaid[0] = 0; ctaid[0] < grid_x; ctaid[0]++) run_block(kernel, arguments, registers);
    free(registers);
    software_launches++, just_downloaded = 0;
    return software_none();
}

// Instructions that are too long for a table. The PTX manual defines them as shfl, vote and prmt.

u32 shuffle(struct Thread* thread, char mode, u32 operand, u32 control, u64* in_range) {
    const int lane = thread->index % WARP, step = operand % WARP, segment = (control >> 8) % WARP;
    const int first = lane & segment, limit = first | (control % WARP & ~segment);
    const int source = mode == 'u' ? lane - step : mode == 'd' ? lane + step : mode == 'b' ? lane ^ step : first | (step & ~segment);
    *in_range = mode == 'u' ? source >= limit : source <= limit;
    return thread[*in_range ? source - lane : 0].posted;
}

u32 ballot(struct Thread* thread) {
    u32 votes = 0;
    for (u32 t = thread->index / WARP * WARP, lane = 0; lane < WARP && t < n_threads; t++, lane++)
        votes |= (u32)(threads[t].stop == AT_WARP_BARRIER && threads[t].posted) << lane;
    return votes;
}

u32 permute(u64 bytes, u32 selectors) {
    u32 result = 0;
    for (int place = 0; place < 4; place++, selectors >>= 4) {
        const s8 byte = bytes >> 8 * (selectors & 7);
        result |= (u32)(u8)(selectors & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}
