// Forward norms of rows that lie end to end, whatever their width and alignment.
//
// A block copies a tile of whole rows to shared memory as one flat run of 16-byte vectors, its
// teams normalise the rows there in place, and the tile goes back the same way. Each array's
// image keeps its address modulo 16, so only the two ends of a tile move element by element.
// It wins on many narrow rows, and on widths that are not whole vectors.
#define SPACE LOCAL
{% include "layer_norm/row.h" %}
{% if copies_async %}
{% include "common/ptx.cuh" %}
{% endif %}

#define RUN (16 / ITEMSIZE)
#define IMAGE (TILE + RUN)
typedef struct ALIGNED(16) { u32 at[4]; } Run;

DEVICE int phase_of(GLOBAL STORED* address) { return (u64)address % 16 / ITEMSIZE; }

// Runs `whole` for each aligned vector of `count` elements, and `single` for the rest, at `i`.
#define EACH_RUN(address, count, whole, single) {                                             \
    const int head = MIN(-phase_of(address) & (RUN - 1), count), tail = count - (count - head) % RUN; \
    UNROLLED for (int turn = 0; turn < TILE / RUN / THREADS; ++turn) {                        \
        const int i = head + (turn * THREADS + THREAD_ID) * RUN;                              \
        if (i < tail) whole;                                                                  \
    }                                                                                         \
    const int i = THREAD_ID < head ? THREAD_ID : tail + THREAD_ID - head;                     \
    if (i < count) single;                                                                    \
}

DEVICE LOCAL STORED* stage_in(LOCAL STORED* image, GLOBAL STORED* from, int count) {
    LOCAL STORED* to = image + phase_of(from);
#if COPIES_ASYNC
    EACH_RUN(from, count, copy_async<16>(shared_address(to + i), from + i, 16), to[i] = from[i])
#else
    EACH_RUN(from, count, *(LOCAL Run*)(to + i) = *(GLOBAL Run*)(from + i), to[i] = from[i])
#endif
    return to;
}

DEVICE void stage_out(GLOBAL STORED* to, LOCAL STORED* from, int count) {
    // A result takes the place of an input, which a slice may have put out of step with it.
    if (phase_of(to) == (u32)(size_t)from % 16 / ITEMSIZE)
        EACH_RUN(to, count, *(GLOBAL Run*)(to + i) = *(LOCAL Run*)(from + i), to[i] = from[i])
    else
        for (int i = THREAD_ID; i < count; i += THREADS) to[i] = from[i];
}

KERNEL(THREADS, RESIDENT) {
    SHARED Sums exchange[GROUP_REDUCE_SLOTS(THREADS)];
    SHARED Run memory[(1 + ADDS) * IMAGE / RUN];
    UNPACK_ARGS();
    LOCAL STORED* images = (LOCAL STORED*)memory;
    const int width = args->width, teams = THREADS >> TEAM_LOG2;
    Worker self;
    self.exchange = exchange;
    start_worker(args, &self, 0, width);
    const i64 top = BLOCK_ID * args->tile_rows;
    const int rows = MIN(args->rows - top, args->tile_rows), count = rows * width;
    if (BLOCK_ID < args->first_wave) prefetch_columns(ROW_OF(x, top), count, THREADS, TILE / THREADS);
    await_prior_kernels();
    LOCAL STORED* x = stage_in(images, ROW_OF(x, top), count);
    LOCAL STORED* addend = ADDS ? stage_in(images + IMAGE, ROW_OF(addend, top), count) : x;
    hold_parameters(args, &self);
    const i64 later = top + args->ahead * args->tile_rows;
    if (args->ahead && later + rows <= args->rows) prefetch_columns(ROW_OF(x, later), count, THREADS, TILE / THREADS);
#if COPIES_ASYNC
    commit_copies();
    await_copies<0>();
#endif
    BARRIER();
    for (int first = 0; first < rows; first += teams) {
        const int index = first + (THREAD_ID >> TEAM_LOG2), at = index * width + (int)self.column;
        const Row row = {x + at, addend + at, x + at, x + at, addend + at};
        normalise(args, &self, 0, true, row);  // rows past the last stay in the image, and do no harm
    }
    BARRIER();
    stage_out(ROW_OF(out, top), x, count);
    if (ADDS) stage_out(ROW_OF(sum, top), addend, count);
}
