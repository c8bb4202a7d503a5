// What the CPU kernels of every op share.

// OpenCL's own prefetch does nothing on a CPU. A simulator has no such instruction, and is run
// with -DSIMULATED. Any address will do, in or out of an array.
#if defined(__clang__) && !defined(SIMULATED)
#define PREFETCH(address) __builtin_prefetch((const char*)(size_t)(address))
#define PREFETCH_FAR(address) __builtin_prefetch((const char*)(size_t)(address), 0, 2)  // to the L2 cache
#else
#define PREFETCH(address) (void)0
#define PREFETCH_FAR(address) (void)0
#endif
// Stores an aligned vector past the cache, which spares reading its line first. Such stores are
// not ordered, so a kernel ends with the fence.
#if defined(__clang__) && !defined(SIMULATED)
#define STREAM(value, address) __builtin_nontemporal_store(value, address)
#define STREAM_FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)
#else
#define STREAM(value, address) (*(address) = (value))
#define STREAM_FENCE()
#endif
// It is pointless in place, and three times slower where the place in a page that is being read
// was written just before, in the other array.
#define STREAMS_WELL(out, in) ((out) != (in) && (((size_t)(out) - (size_t)(in) - 1) & 4095) >= 512)
#define LINE_BYTES 64
// The elements before the next multiple of `lanes` of them in memory.
#define UNTIL_ALIGNED(address, lanes) (int)(-((size_t)(address) / sizeof(*(address))) & ((lanes) - 1))
// For loops that are short or strided, which a compiler would only make longer.
#define ONE_BY_ONE _Pragma("clang loop vectorize(disable) interleave(disable) unroll(disable)")

// Prefetches some runs of memory in a given number of equal steps, with no branch, so that it can
// sit in a loop of arithmetic. `at` counts runs, with 32 bits of fraction.
typedef struct { i64 start, pitch; u64 run_bytes, at, pace; } Ahead;

DEVICE Ahead plan_ahead(GLOBAL const void* start, i64 pitch_bytes, int runs, int run_bytes, u32 steps) {
    const float pace = (float)MAX(runs, 0) / MAX(steps, 1) * 0x1p32f;
    const Ahead ahead = {(i64)start, pitch_bytes, run_bytes + LINE_BYTES - 1, 0, (u64)pace};
    return ahead;
}

DEVICE void step_ahead(Ahead* ahead) {
    PREFETCH_FAR(ahead->start + (i64)(ahead->at >> 32) * ahead->pitch + ((u32)ahead->at * ahead->run_bytes >> 32));
    ahead->at += ahead->pace;
}
