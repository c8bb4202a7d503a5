// Adds the shares of a split K, always in the same order, and finishes each element.
// GROUPS threads divide an element's shares between them.
{% include "gemm/epilogue.h" %}

#define LANES (THREADS / GROUPS)

KERNEL(THREADS, 1) {
    SHARED ACC sums[THREADS];
    BEGIN_KERNEL();
    const int lane = THREAD_ID % LANES, group = THREAD_ID / LANES;
    const i64 share_size = args->batches * args->m * args->partial_pitch;
    const u64 count = args->batches * args->m * args->n;
    for (int turn = 0; turn < EACH; ++turn) {
        const u64 index = ((u64)BLOCK_ID * EACH + turn) * LANES + lane;
        const u64 line = index / args->n, batch = line / args->m;
        const i64 col = index - line * args->n, row = line - batch * args->m;
        ACC sum = 0;
        if (index < count) {
            GLOBAL const ACC* first = partial(args, 0, batch, row, col);
            _Pragma("unroll 8")
            for (int share = group; share < args->split; share += GROUPS) sum += first[share * share_size];
        }
#if GROUPS > 1
        sums[THREAD_ID] = sum;
        BARRIER();
        if (group == 0) for (int other = 1; other < GROUPS; ++other) sum += sums[other * LANES + lane];
#endif
        if (index >= count) return;
        if (group == 0) store_result(args, batch_place(args, batch), row, col, sum);
    }
}
