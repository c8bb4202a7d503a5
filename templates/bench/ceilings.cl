// Measures a device's ceilings: `turns` rounds of independent multiply-adds, then a pass that
// reads and writes `vectors` vectors a thread.
#if CUDA
typedef float4 Vector;
typedef f32 Chain;
#define CHAIN_COUNT (CHAINS * LANES)
#define FIRST(vector) (vector).x
#else
typedef PASTE(float, LANES) Vector, Chain;
#define CHAIN_COUNT CHAINS
#define FIRST(vector) (vector).s0
#endif

KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    Chain chains[CHAIN_COUNT];
    UNROLLED for (int i = 0; i < CHAIN_COUNT; ++i) chains[i] = (Chain)(THREAD_ID + i);
    // Loaded, so that the compiler cannot tell that the lanes agree.
    const Chain factor = args->turns < 0 ? *(GLOBAL Chain*)args->data : (Chain)0.5f;
    for (int turn = 0; turn < args->turns; ++turn)
        UNROLLED for (int i = 0; i < CHAIN_COUNT; ++i) chains[i] = chains[i] * factor + factor;
    UNROLLED for (int i = 1; i < CHAIN_COUNT; ++i) chains[0] += chains[i];
    if (args->turns) ((GLOBAL Chain*)args->data)[BLOCK_ID * THREADS + THREAD_ID] = chains[0];

    GLOBAL Vector* data = (GLOBAL Vector*)args->data + BLOCK_ID * args->vectors * THREADS + THREAD_ID;
    for (i64 i = 0; i < args->vectors; ++i) {
        Vector value = data[i * THREADS];
        FIRST(value) = -FIRST(value);
        data[i * THREADS] = value;
    }
}
