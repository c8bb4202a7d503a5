// An expression of arrays in any layout, for GPUs. It wins wherever the inputs run the same way
// as the result.
//
// A thread takes LOADS packs of PACK neighbours, THREADS packs apart. Where rows are not
// whole packs but the result is dense, packs run on from row to row, and inputs that are not dense
// are `gathered`. Otherwise PACK is 1 unless the result's rows are aligned.
{% include "elementwise/operands.h" %}

DEFINE_PACK(ResultPack, RESULT);

// Also gives the pack's place in the result.
DEVICE Packs numbered_packs(const Args* args, Index first, i64* to) {
{% if gathered %}
    Packs packs;
{% for each in gathered %}
{% set i = loop.index0 %}
{% if each == "g" %}
    UNROLLED for (int k = 0; k < PACK; ++k) packs.x{{ i }}.at[k] = X{{ i }}[locate(args, first + k).x{{ i }}];
{% else %}
    packs.x{{ i }} = *(GLOBAL const Pack{{ i }}*)(X{{ i }} + first);
{% endif %}
{% endfor %}
    *to = first;
    return packs;
{% else %}
    const Offsets at = locate(args, first);
    *to = at.out;
    return packs_at(args, at);
{% endif %}
}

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
            packs[i] = numbered_packs(args, (pack < whole ? pack : first) * PACK, &to[i]);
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
