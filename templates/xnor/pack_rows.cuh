// Packs a block's rows of A, which arrive as values, into shared memory. Its threads go through
// the rows in order, with EACH stretches in flight.
{% include "xnor/look_ahead.cuh" %}
{% include "xnor/vectors.h" %}

// Draws a block's first AHEAD rows into the L2 cache while the prior kernel ends.
DEVICE void prefetch_rows(const Args* args, i64 first_row) {
    const u32 count = (u32)args->length * sizeof(RAW) / 16;
    if (count && THREAD_ID < MIN(args->m - first_row, AHEAD))
        prefetch_chunks((const void*)((u64)(args->a + (first_row + THREAD_ID) * args->a_row * sizeof(RAW)) & ~15ull), count);
}

DEVICE void pack_rows(const Args* args, i64 first_row, void* packed) {
    const u32 in_a_row = args->chunks * (128 / SIGNS), per_row = ~0u / in_a_row + 1;
    const u32 total = MIN(args->m - first_row, TILE_M) * in_a_row;
    const RAW* rows = (const RAW*)args->a + first_row * args->a_row;
    ROLLED for (u32 first = THREAD_ID; first < total; first += EACH * THREADS) {
        Stretch values[EACH];
        int counts[EACH];
        UNROLLED for (int i = 0; i < EACH; ++i) {
            const u32 index = min(first + i * THREADS, total - 1), row = __umulhi(index, per_row), at = (index - row * in_a_row) * SIGNS;
            counts[i] = (int)args->length - (int)at;
            values[i] = load_stretch(rows + row * args->a_row + at, counts[i]);
        }
        UNROLLED for (int i = 0; i < EACH; ++i) {
            const u32 bits = bits_of(values[i], counts[i]);
            if (first + i * THREADS < total) ((StretchBits*)packed)[first + i * THREADS] = bits;
        }
    }
    __syncthreads();
}
