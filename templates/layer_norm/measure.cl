// The first of two passes over rows too wide to hold: each block leaves the Moments of one part
// of a row, and rows.cl merges them. It spreads a few rows over the whole device.
{% include "layer_norm/pieces.h" %}

KERNEL(THREADS, 1) {
    SHARED Sums exchange[GROUP_REDUCE_SLOTS(THREADS)];
    BEGIN_KERNEL();
    const u32 row = BLOCK_ID / (u32)args->parts, part = BLOCK_ID - row * (u32)args->parts;
    Moments moments = {0};
    for (i64 share = part; share < args->shares; share += args->parts) {
        const i64 first = share * args->share_width, at = first + THREAD_ID * VECTOR;
        const int left = (int)MIN(args->width - first, args->share_width) - THREAD_ID * VECTOR;
        Piece x[PIECES], other[PIECES], weight[PIECES];
        LOAD_PIECES(x, GLOBAL, ROW_OF(x, row) + at, left, true, 0)
#if BACKWARD
        LOAD_PIECES(other, GLOBAL, ROW_OF(grad, row) + at, left, true, 0)
        LOAD_PIECES(weight, GLOBAL, (GLOBAL STORED*)args->weight + at, left, args->has_weight, 1)
#elif ADDS
        LOAD_PIECES(other, GLOBAL, ROW_OF(addend, row) + at, left, true, 0)
        add_residual(x, other);
#endif
        Moments step = {0};
        EACH_PIECE if (INSIDE(left)) step.count += VECTOR;
        if (args->centred) step.pivot = total_of(x) / MAX(step.count, 1);
        step.sums = sums_about(args, step.pivot, x, other, weight, left);
        moments = merge(moments, step);
    }
    moments = group_merge(moments, THREADS, exchange);
    if (THREAD_ID == 0) ((GLOBAL Moments*)args->moments)[BLOCK_ID] = moments;
}
