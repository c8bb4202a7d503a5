// Merges the `split` states that blocks left for each result, with a group of threads a result.
// With no states at all, it gives the reduction of nothing.
{% include "reduce/combiners.h" %}
{% include "reduce/groups.h" %}

KERNEL(THREADS, 1) {
    SHARED State exchange[GROUP_REDUCE_SLOTS(THREADS)];
    UNPACK_ARGS();
    const int shift = args->group_shift, group = 1 << shift, member = THREAD_ID & (group - 1), split = args->split;
    for (int turn = 0; turn < TURNS; ++turn) {
        const Index result = ((Index)BLOCK_ID * TURNS + turn) * (THREADS >> shift) + (THREAD_ID >> shift);
        GLOBAL const State* partials = (GLOBAL const State*)args->partials + (i64)result * split;
        const Offsets at = locate(args, result);
#if CUDA
        // Memory idles while this kernel runs, unless the next one is there to prefetch.
        if (args->admits_early) admit_next_kernel();
#endif
        await_prior_kernels();
        State state = nothing();
        ROLLED for (int i = member; i < split && result < args->results; i += 4 * group) {
            State four[4];
            UNROLLED for (int j = 0; j < 4; ++j) four[j] = i + j * group < split ? partials[i + j * group] : nothing();
            state = merge(state, merge(merge(four[0], four[1]), merge(four[2], four[3])));
        }
        if (THREADS > 1) state = merge_group(state, group, exchange);
        if (member == 0 && result < args->results) store(args, at, finish(args, state));
    }
}
