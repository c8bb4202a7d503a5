// Reduces columns on a GPU. It takes any layout, and wins where a kept axis is the contiguous one.
//
// A group of threads lies across the columns, COLUMNS to a thread, and the block's groups lie one
// below the other. Each thread has BATCH rows in flight. Its columns are one pack where rows are
// aligned, and a group's width apart where they are not.
{% include "reduce/shares.h" %}

#define LOG2_THREADS {{ threads.bit_length() - 1 }}
#define PACKS (COLUMNS / PACK)
#define PLACE(column) (((column) / PACK * group + member) * PACK + (column) % PACK)

// Rows past `end` are read from the last one, and ignored.
#define TAKE_BATCH(row_number, valid)                                                           \
    {                                                                                           \
        Packs packs[BATCH][PACKS];                                                              \
        UNROLLED for (int j = 0; j < BATCH; ++j)                                                \
            UNROLLED for (int p = 0; p < PACKS; ++p) packs[j][p] = packs_at(args, along_reduced(args, tops[p], row_number)); \
        UNROLLED for (int c = 0; c < COLUMNS; ++c) {                                            \
            Value v[BATCH];                                                                     \
            UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_in(args, &packs[j][c / PACK], c % PACK); \
            absorb(&runs[c], v, valid, row, levels);                                            \
        }                                                                                       \
    }

KERNEL(THREADS, RESIDENT) {
    SHARED State states[THREADS * COLUMNS];
    UNPACK_ARGS();
    const int shift = args->group_shift, group = 1 << shift, member = THREAD_ID & (group - 1);
    const int levels = THREADS >> shift, level = THREAD_ID >> shift, width = group * COLUMNS;
    const Index first = TILE * width, results = args->results;

    Offsets tops[PACKS];
    UNROLLED for (int p = 0; p < PACKS; ++p) tops[p] = locate(args, MIN(first + PLACE(p * PACK), results - PACK));
    const Index end = MIN((SHARE + 1) * args->share, args->length);
    Index row = SHARE * (Index)args->share + level;
    if (args->lead_bytes) prefetch_lead(args);
    else if (STARTS_EARLY)
        ROLLED for (Index r = row; r < MIN(end, row + BATCH * levels); r += levels)
            UNROLLED for (int p = 0; p < PACKS; ++p) prefetch_at(args, along_reduced(args, tops[p], r));
    await_prior_kernels();

    Running runs[COLUMNS];
    UNROLLED for (int p = 0; p < PACKS; ++p) {
        const Packs pivots = packs_at(args, tops[p]);
        UNROLLED for (int k = 0; k < PACK; ++k) runs[p * PACK + k] = start(value_in(args, &pivots, k));
    }
    ROLLED for (; row - level + BATCH * levels <= end; row += BATCH * levels) TAKE_BATCH(row + j * levels, BATCH)
    if (row < end) TAKE_BATCH(MIN(row + j * levels, end - 1), ((end - 1 - row) >> (LOG2_THREADS - shift)) + 1)

    // Levels merge four at a time, until one or two are left.
    UNROLLED for (int c = 0; c < COLUMNS; ++c) states[level * width + PLACE(c)] = runs[c].state;
    BARRIER();
    int count = THREADS * COLUMNS;
    for (; count >= 4 * width; count /= 4) {
        const int part = count / 4;
        if (THREAD_ID < part) {
            LOCAL State* mine = states + THREAD_ID;
            *mine = merge(merge(mine[0], mine[part]), merge(mine[2 * part], mine[3 * part]));
        }
        BARRIER();
    }
    ROLLED for (int i = THREAD_ID; i < width && first + i < results; i += THREADS) {
        const State state = count > width ? merge(states[i], states[i + width]) : states[i];
        if (CLUSTERED) states[i] = state;
        else deliver(args, first + i, state);
    }
    if (CLUSTERED) deliver_from_cluster(args, first, width, states);
}
