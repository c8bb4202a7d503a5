// Reduces columns on a CPU. It takes any layout, and wins where a kept axis is contiguous.
//
// A work-item takes `tiles` strips of up to VECTORS vectors along the last kept axis. It sweeps
// a strip BATCH rows at a time, so memory is read in long runs while the states stay in the cache.
{% include "reduce/shares.h" %}
{% include "reduce/cpu_prefetch.h" %}

// Rows that share a page are read in an order that hardware prefetchers do not follow. Where they
// lie end to end, the next batches are touched in the order of their addresses.
#define PITCH args->x0_reduced{{ reduced_rank - 1 }}
#define NEEDS_PREFETCH (vectors > 1 && count * sizeof(*X0) < 4096 && PITCH <= vectors * LANES)

#define SWEEP(row_number, valid)                                                                \
    {                                                                                           \
        Offsets rows[BATCH];                                                                    \
        UNROLLED for (int j = 0; j < BATCH; ++j) rows[j] = along_reduced(args, top, row_number); \
        for (int i = 0; i < vectors; ++i) {                                                     \
            if (NEEDS_PREFETCH) prefetch_values(args, rows[0], BATCH * (PITCH + i * LANES), BATCH * LANES); \
            Value v[BATCH];                                                                     \
            UNROLLED for (int j = 0; j < BATCH; ++j)                                            \
                v[j] = j < (valid) ? value_at(args, stepped(args, rows[j], i * LANES)) : ZERO;  \
            Running run = row == begin ? start(begin ? value_at(args, stepped(args, top, i * LANES)) : v[0]) : runs[i]; \
            absorb(&run, v, SPLAT(INDEX, valid), SPLAT(INDEX, row), 1);                         \
            if (row + BATCH < end) runs[i] = run;                                               \
            else deliver(args, first + i * LANES, stepped(args, top, i * LANES), run.state, count - i * LANES); \
        }                                                                                       \
    }

KERNEL(1, 1) {
    Running runs[VECTORS];
    BEGIN_KERNEL();
    const Index begin = SHARE * args->share, end = MIN(begin + args->share, args->length);
    const Index strips = CEIL_DIV(ROW_LENGTH, VECTORS * LANES);
    const Index last_tile = MIN((TILE + 1) * args->tiles, args->results / ROW_LENGTH * strips);
    for (Index tile = TILE * args->tiles; tile < last_tile; ++tile) {
        const Index skipped = tile % strips * (VECTORS * LANES), first = tile / strips * ROW_LENGTH + skipped;
        const int count = MIN(ROW_LENGTH - skipped, VECTORS * LANES), vectors = CEIL_DIV(count, LANES);
        const Offsets top = locate(args, first);
        Index row = begin;
        for (; row + BATCH <= end; row += BATCH) SWEEP(row + j, BATCH)
        if (row < end) SWEEP(MIN(row + j, end - 1), end - row)
    }
}
