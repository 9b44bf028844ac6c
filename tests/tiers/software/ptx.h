// What translated kernels and the driver share. A PTX register is 64 raw bits, which as_T reads as a T and
// from_T fills from one.
#include <stdint.h>

typedef uint8_t u8, b8;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;
typedef __int128 s128;
typedef unsigned __int128 u128;

#define INLINE static inline __attribute__((always_inline))
INLINE f32 as_f32(u64 bits) { return (union { u32 u; f32 f; }){bits}.f; }
INLINE f64 as_f64(u64 bits) { return (union { u64 u; f64 f; }){bits}.f; }
INLINE u64 from_f32(f32 x) { return (union { f32 f; u32 u; }){x}.u; }
INLINE u64 from_f64(f64 x) { return (union { f64 f; u64 u; }){x}.u; }
INLINE f32 flush(f32 x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }
INLINE f32 round_down(f64 x) { return (f32)x > x ? __builtin_nextafterf(x, -__builtin_inff()) : x; }

// A kernel runs one thread until it ends or must wait, and is called again to go on from `resume`.
enum Stop { RUNNING, AT_WARP_BARRIER, AT_BARRIER, ENDED };
struct Thread {
    u32 tid[3], index, resume, stop, posted;  // `posted` is what it shows to the rest of its warp
};
struct Kernel {
    enum Stop (*run)(char** arguments, struct Thread* thread, void* registers);
    u64 register_bytes;  // of the state that a thread keeps while it waits
};
#define WAIT(point, reason) { thread->resume = point; return reason; resume_##point:; }

extern u32 ntid[3], ctaid[3], nctaid[3];
extern char shared[];
u32 shuffle(struct Thread* thread, char mode, u32 operand, u32 control, u64* in_range);
u32 ballot(struct Thread* thread);
u32 permute(u64 bytes, u32 selectors);
