// An expression of arrays, for GPUs, where an input is transposed against the result.
//
// The last two axes are the input's contiguous one and the result's. A block covers a square of
// them, in LOADS patches a warp. A patch is 4 x 8 elements, so that each access uses half a sector
// or more whichever way its array runs, and the cache holds the rest for the next patch.
{% include "elementwise/operands.h" %}

#define LOADS (SIDE * SIDE / THREADS)

KERNEL(THREADS, 1024 / THREADS) {
    BEGIN_KERNEL();
    const Index rows = args->kept{{ kept_rank - 2 }}, columns = ROW_LENGTH;
    const u32 across = CEIL_DIV(columns, SIDE), down = CEIL_DIV(rows, SIDE);
    const Index plane = BLOCK_ID / across / down;
    const Index top = (Index)(BLOCK_ID / across % down) * SIDE + THREAD_ID / 32 * 4 % SIDE + THREAD_ID % 32 / 8;
    const Index left = (Index)(BLOCK_ID % across) * SIDE + THREAD_ID % 8;
    Packs packs[LOADS];
    Offsets at[LOADS];
    UNROLLED for (int i = 0; i < LOADS; ++i) {
        const Index row = top + i / 4 * (THREADS / 8), column = left + i % 4 * 8;
        at[i] = stepped(args, locate(args, (plane * rows + MIN(row, rows - 1)) * columns), column);
        if (row < rows && column < columns) packs[i] = packs_at(args, at[i]);
    }
    UNROLLED for (int i = 0; i < LOADS; ++i)
        if (top + i / 4 * (THREADS / 8) < rows && left + i % 4 * 8 < columns) store(args, at[i], value_in(args, &packs[i], 0));
}
