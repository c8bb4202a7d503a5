// An expression of arrays in any layout, for GPUs. It wins wherever the inputs run the same way
// as the result.
//
// A thread takes LOADS packs of PACK neighbours, THREADS packs apart. PACK is 1 unless the
// result's rows are aligned. Only an array of one row may end in a partial pack.
{% include "elementwise/operands.h" %}

DEFINE_PACK(ResultPack, RESULT);

KERNEL(THREADS, 1024 / THREADS) {
    UNPACK_ARGS();
    const Index whole = args->results / PACK, first = (Index)BLOCK_ID * (THREADS * LOADS) + THREAD_ID;
    if (STARTS_EARLY && first < whole) prefetch_at(args, locate(args, first * PACK));
    await_prior_kernels();
    if (first < whole) {
        Packs packs[LOADS];
        i64 to[LOADS];
        UNROLLED for (int i = 0; i < LOADS; ++i) {
            const Index pack = first + i * THREADS;
            const Offsets at = locate(args, (pack < whole ? pack : first) * PACK);
            packs[i] = packs_at(args, at);
            to[i] = at.out;
        }
        UNROLLED for (int i = 0; i < LOADS; ++i) {
            ResultPack y;
            UNROLLED for (int k = 0; k < PACK; ++k) y.at[k] = NARROW(RESULT, value_in(args, &packs[i], k));
            if (first + i * THREADS < whole) *(GLOBAL ResultPack*)((GLOBAL RESULT*)args->out + to[i]) = y;
        }
    }
    if (PACK > 1 && first < args->results % PACK) {
        const Offsets at = locate(args, whole * PACK + first);
        store(args, at, value_at(args, at));
    }
}
