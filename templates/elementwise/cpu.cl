// An expression of arrays in any layout, for CPUs. A work-item takes a run of `share` results,
// row by row, in vectors of LANES.
{% include "elementwise/operands.h" %}

KERNEL(1, 1) {
    BEGIN_KERNEL();
    const Index end = MIN((BLOCK_ID + 1) * args->share, args->results);
    Index first = BLOCK_ID * args->share;
    for (Index skipped = first % ROW_LENGTH; first < end; skipped = 0) {
        const Offsets row = locate(args, first);
        const i64 count = MIN(end - first, ROW_LENGTH - skipped);
        for (i64 i = 0; i < count; i += LANES) {
            const Offsets at = stepped(args, row, i);
            store(args, at, value_at(args, at), count - i);
        }
        first += count;
    }
}
