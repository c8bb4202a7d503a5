// convert.cl for arrays that run along different axes. A block reads a tile along the source's
// axis (`down`) and writes it along the target's (`across`), so both sides use whole cache lines.
// Tiles have TILE elements, in whichever powers of two suit the two sizes.
#define TILE (1 << TILE_LOG2)
#if THREADS == 1
#define EACH_ELEMENT(fast, slow, statement)      \
    for (int slow = 0; slow < slow##_size; ++slow) \
        for (int fast = 0; fast < fast##_size; ++fast) statement;
#else
#define EACH_ELEMENT(fast, slow, statement)                                             \
    UNROLLED for (int turn = 0; turn < TILE / THREADS; ++turn) {                        \
        const int index = turn * THREADS + THREAD_ID;                                   \
        const int fast = index & ((1 << fast##_log2) - 1), slow = index >> fast##_log2; \
        if (down < down_size && across < across_size) statement;                        \
    }
#endif

KERNEL(THREADS, 1) {
    SHARED TARGET tile[TILE + TILE / 2];  // lines are padded by one element, against bank conflicts
    BEGIN_KERNEL();
    const int down_log2 = args->down_log2, across_log2 = TILE_LOG2 - down_log2;
    GLOBAL const SOURCE* source = (GLOBAL const SOURCE*)args->source;
    GLOBAL TARGET* target = (GLOBAL TARGET*)args->target;
    u32 block = BLOCK_ID;
    int down_size, across_size;
{% for axis in range(rank) | reverse %}
{% set log2 = {rank - 1: "across_log2", rank - 2: "down_log2"}.get(axis, 0) %}
    {
        const u32 tiles = ((args->size{{ axis }} - 1) >> {{ log2 }}) + 1;
        const i64 first = (i64)(block % tiles) << {{ log2 }};
        source += first * args->from{{ axis }}, target += first * args->to{{ axis }}, block /= tiles;
{% if log2 %}
        {{ "across_size" if axis == rank - 1 else "down_size" }} = MIN(args->size{{ axis }} - first, 1 << {{ log2 }});
{% endif %}
    }
{% endfor %}
    const int pitch = (1 << across_log2) + 1;
#define AT(array, steps) array[down * args->steps##{{ rank - 2 }} + across * args->steps##{{ rank - 1 }}]
    EACH_ELEMENT(down, across, tile[down * pitch + across] = NARROW(TARGET, WIDEN(SOURCE, AT(source, from))))
    BARRIER();
    EACH_ELEMENT(across, down, AT(target, to) = tile[down * pitch + across])
}
