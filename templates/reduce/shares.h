// How the `split` blocks that share a result bring their states together: through the shared
// memory of a cluster, or else through scratch memory and reduce/combine.cl.
{% include "reduce/combiners.h" %}
{% from "reduce/fields.j2" import fields_of %}

#define TILE quotient(BLOCK_ID, args->split, args->split_inverse)
#define SHARE ((Index)BLOCK_ID - TILE * (Index)args->split)

{% if lanes == 1 %}
// The blocks that start first, while the prior kernel runs, fetch the start of the inputs for all.
DEVICE void prefetch_lead(const Args* args) {
{% for _ in inputs.split() %}
    if (THREAD_ID == 0) prefetch_span(args->x{{ loop.index0 }}, args->lead_bytes);
{% endfor %}
}

DEVICE void deliver(const Args* args, Index result, State state) {
    if (args->split == 1 || args->clustered) store(args, locate(args, result), finish(args, state));
    else ((GLOBAL State*)args->partials)[result * args->split + SHARE] = state;
}

#if __CUDA_ARCH__ >= 900
#define MAX_CLUSTER 8
// Arriving releases nothing here: by default it would wait on a fence for the whole device.
#define SYNC_CLUSTER "barrier.cluster.arrive.relaxed;\n\tbarrier.cluster.wait;"

// Delivers the `count` results from `first` on, whose states each block holds in `states`.
DEVICE void deliver_from_cluster(const Args* args, Index first, int count, const State* states) {
    const int split = args->split;
    asm volatile("fence.release.sync_restrict::shared::cta.cluster;\n\t" SYNC_CLUSTER ::: "memory");
    for (int i = SHARE * THREADS + THREAD_ID; i < count && first + i < args->results; i += split * THREADS) {
        State shares[MAX_CLUSTER];
        UNROLLED for (int rank = 0; rank < MAX_CLUSTER; ++rank) {
            const State* theirs;
            asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(states + i), "r"(MIN(rank, split - 1)));
            shares[rank] = rank < split ? *theirs : nothing();
        }
        UNROLLED for (int half = MAX_CLUSTER / 2; half; half /= 2)
            UNROLLED for (int rank = 0; rank < half; ++rank) shares[rank] = merge(shares[rank], shares[rank + half]);
        deliver(args, first + i, shares[0]);
    }
    // A block's shared memory goes when it exits.
    asm volatile(SYNC_CLUSTER ::: "memory");
}
#define CLUSTERED args->clustered
#else
#define CLUSTERED 0
#define deliver_from_cluster(args, first, count, states)
#endif
{% else %}
// The first `count` lanes hold the results from `result` on, and `at` locates that one.
DEVICE void deliver(const Args* args, Index result, Offsets at, State state, i64 count) {
    if (args->split == 1) {
        store(args, at, finish(args, state), count);
        return;
    }
    typedef struct { {% for name, type in fields_of[reduction] %}{{ type }} {{ name }}; {% endfor %}} Partial;
    GLOBAL Partial* to = (GLOBAL Partial*)args->partials + result * args->split + SHARE;
{% for name, type in fields_of[reduction] %}
    {{ type }} each_{{ name }}[LANES];
    STORE_LANES(state.{{ name }}, each_{{ name }});
    ROLLED for (int k = 0; k < MIN(count, LANES); ++k) to[k * args->split].{{ name }} = each_{{ name }}[k];
{% endfor %}
}
{% endif %}
