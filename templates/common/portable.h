// Lets one source build as CUDA C++ and as OpenCL C.
//
// A kernel opens with `KERNEL(threads, blocks a unit) { BEGIN_KERNEL(); ...` and finds its
// arguments in `args`. Grids and blocks have one dimension.

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

typedef signed char i8;
typedef unsigned char u8, b8;
typedef short i16;
typedef unsigned short u16, f16, bf16;  // 16-bit floats are stored as bits, and widened for use
typedef int i32;
typedef unsigned int u32;
typedef float f32;

#if CUDA
typedef long long i64;
typedef unsigned long long u64;
typedef double f64;
struct __align__(64) TensorMap { u64 opaque[16]; };

#define KERNEL(threads, resident) \
    extern "C" __global__ void __launch_bounds__(threads, resident) ENTRY(PARAMETERS)
#define DEVICE __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__ __align__(16)
#define THREAD_ID ((int)threadIdx.x)
#define BLOCK_ID blockIdx.x
#define BLOCK_COUNT gridDim.x
#define BARRIER() __syncthreads()
#define FLOAT_BITS(x) __float_as_uint(x)
#define BITS_FLOAT(x) __uint_as_float(x)

// From sm_90 on, a kernel starts while the one before it is still running, so every thread must
// call this before it touches global memory. Do not mark pointers __restrict__: that lets the
// compiler move loads above the wait.
// A kernel that would rather let the next one start later passes false, and then calls
// admit_next_kernel from any one thread of each block.
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
DEVICE void await_prior_kernels(bool admit_next = true) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    if (admit_next) admit_next_kernel();
}

// These draw memory into the L2 cache. That is safe before the wait, even if the prior kernel is
// still writing it.
DEVICE void prefetch_line(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }
// Both arguments are multiples of 16.
DEVICE void prefetch_bytes(u64 first, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first), "r"(bytes));
#endif
}
// One thread of each block calls this, and together they draw the span.
DEVICE void prefetch_span(const char* start, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    const u32 each = (bytes / MIN(gridDim.x, 128) / 512 + 1) * 512, skipped = blockIdx.x * each;
    if (blockIdx.x < 128 && skipped + 16 <= bytes)
        prefetch_bytes(((u64)start + skipped) & ~15ull, MIN(each, bytes - skipped) & ~15);
#endif
}
#define BEGIN_KERNEL() UNPACK_ARGS(); await_prior_kernels()

DEVICE f32 widen_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
DEVICE f16 narrow_f16(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

#else
typedef long i64;
typedef ulong u64;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif

#define KERNEL(threads, resident) \
    __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void ENTRY(PARAMETERS)
#define DEVICE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local __attribute__((aligned(64)))
#define THREAD_ID ((int)get_local_id(0))
#define BLOCK_ID ((u32)get_group_id(0))
#define BLOCK_COUNT ((u32)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define FLOAT_BITS(x) as_uint(x)
#define BITS_FLOAT(x) as_float(x)
#define await_prior_kernels()
#define prefetch_span(start, bytes)
#define BEGIN_KERNEL() UNPACK_ARGS()

DEVICE f32 widen_f16(f16 x) { return vload_half(0, (const half*)&x); }
DEVICE f16 narrow_f16(f32 x) { f16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
#endif

DEVICE f32 widen_bf16(bf16 x) { return BITS_FLOAT((u32)x << 16); }
DEVICE bf16 narrow_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    bf16 y;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x));
    return y;
#else
    const u32 bits = FLOAT_BITS(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

{% for type in ("b8", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f32", "f64") %}
#define widen_{{ type }}(x) (x)
#define narrow_{{ type }}(x) (({{ type }})(x))
{% endfor %}

// From a stored type to one that has arithmetic, and back with rounding to nearest.
#define WIDEN(type, x) PASTE(widen_, type)(x)
#define NARROW(type, x) PASTE(narrow_, type)(x)
