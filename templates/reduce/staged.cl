// Reduces short rows that lie end to end, on a GPU. It wins where rows are too short to coalesce.
//
// A block reads `share` whole rows as one run of aligned packs, and leaves their values in shared
// memory. Then GROUP threads take each row from there, in one batch a thread.
{% include "reduce/combiners.h" %}
{% include "common/block_reduce.h" %}

#define CAPACITY (THREADS * LOADS * PACK)
// A gap after every 32 values spreads rows of any length over the banks.
#define PADDED(i) ((i) + ((i) >> 5))

DEFINE_GROUP_REDUCE(merge_group, State, merge)

KERNEL(THREADS, RESIDENT) {
    SHARED Value values[PADDED(CAPACITY)];
    SHARED State exchange[GROUP_REDUCE_SLOTS(THREADS)];
    UNPACK_ARGS();
    const Index first = (Index)BLOCK_ID * (Index)args->share;
    const int length = args->length, rows = MIN(args->share, args->results - first);
    const int count = rows * length, whole = count / PACK;
    const Offsets origin = locate(args, first);
    if (STARTS_EARLY)
        ROLLED for (int pack = THREAD_ID; pack < whole; pack += THREADS) prefetch_at(args, stepped(args, origin, pack * PACK));
    await_prior_kernels();
    if (whole) {
        // A spare load repeats the last pack, store and all: a branch would keep loads apart.
        Packs packs[LOADS];
        UNROLLED for (int i = 0; i < LOADS; ++i)
            packs[i] = packs_at(args, stepped(args, origin, MIN(i * THREADS + THREAD_ID, whole - 1) * PACK));
        UNROLLED for (int i = 0; i < LOADS; ++i)
            UNROLLED for (int k = 0; k < PACK; ++k) values[PADDED((i * THREADS + THREAD_ID) * PACK) + k] = value_in(args, &packs[i], k);
    }
    // The thread whose pack is the partial one puts it right.
    if (whole % THREADS == THREAD_ID)
        ROLLED for (int i = whole * PACK; i < count; ++i) values[PADDED(i)] = value_at(args, stepped(args, origin, i));
    BARRIER();

    const int member = THREAD_ID % GROUP, valid = CEIL_DIV(length - member, GROUP);
    ROLLED for (int top = 0; top < rows; top += THREADS / GROUP) {
        const int row = top + THREAD_ID / GROUP, begin = MIN(row, rows - 1) * length;
        Value v[BATCH];
        UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = j < valid ? values[PADDED(begin + member + j * GROUP)] : 0;
        Running run = start(values[PADDED(begin)]);
        absorb(&run, v, valid, member, GROUP);
        const State state = merge_group(run.state, GROUP, exchange);
        Offsets at = origin;
        at.out += row * OUT_STEP;
        if (member == 0 && row < rows) store(args, at, finish(args, state));
    }
}
