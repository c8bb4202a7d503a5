// Adds the shares of a split K, always in the same order, and finishes each element.
// A thread adds runs of four neighbours; GROUPS threads divide a run's shares between them.
{% include "gemm/epilogue.h" %}

#define LANES (THREADS / GROUPS)
typedef struct __attribute__((aligned(16))) { ACC at[4]; } Run;

KERNEL(THREADS, 1) {
    SHARED Run sums[THREADS];
    UNPACK_ARGS();
    const int group = THREAD_ID / LANES, split = args->split;
    // Only problems with few tiles are split, so 32 bits number their elements.
    const u32 pitch = args->partial_pitch, m = args->m, runs = args->batches * m * (pitch / 4);
    await_prior_kernels();
    for (u32 first = BLOCK_ID * EACH * LANES; first < MIN((BLOCK_ID + 1) * EACH * LANES, runs); first += LANES) {
        GLOBAL const Run* from = (GLOBAL const Run*)args->partials + MIN(first + THREAD_ID % LANES, runs - 1);
        Run sum = {{0}};
        ROLLED for (int share = group; share < split; share += 8 * GROUPS) {
            Run shares[8] = {{{0}}};
            UNROLLED for (int i = 0; i < 8; ++i)
                if (share + i * GROUPS < split) shares[i] = from[(i64)(share + i * GROUPS) * runs];
            UNROLLED for (int i = 0; i < 32; ++i) sum.at[i % 4] += shares[i / 4].at[i % 4];
        }
        sums[THREAD_ID] = sum;
        if (THREADS > 1) BARRIER();
        ROLLED for (int own = THREAD_ID; own < 4 * LANES; own += THREADS) {
            const u32 index = 4 * first + own, line = index / pitch, col = index - line * pitch, batch = line / m;
            ACC quarters[4] = {0};
            UNROLLED for (int other = 0; other < GROUPS; ++other) quarters[other % 4] += ((LOCAL ACC*)sums)[other * 4 * LANES + own];
            if (index < 4 * runs && col < args->n)
                store_result(args, batch_place(args, batch), line - batch * m, col, (quarters[0] + quarters[1]) + (quarters[2] + quarters[3]));
        }
    }
}
