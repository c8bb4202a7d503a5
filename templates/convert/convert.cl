// Copies one strided array over another, converting each element. A thread takes EACH elements,
// THREADS apart in the target's order.
KERNEL(THREADS, 1) {
    BEGIN_KERNEL();
    for (int turn = 0; turn < EACH; ++turn) {
        u64 index = ((u64)BLOCK_ID * EACH + turn) * THREADS + THREAD_ID;
        if (index >= args->count) return;
        i64 from = 0, to = 0;
        // A lone thread's elements are neighbours, so it goes on along the last axis.
        const int run = {% if threads == 1 and rank %}MIN(EACH - turn, args->size{{ rank - 1 }} - (i64)(index % args->size{{ rank - 1 }})){% else %}1{% endif +%};
{% for axis in range(rank) | reverse %}
        {
            const u64 rest = {{ "index / args->size%d" % axis if axis else 0 }};
            const i64 along = index - rest * args->size{{ axis }};
            from += along * args->from{{ axis }};
            to += along * args->to{{ axis }};
            index = rest;
        }
{% endfor %}
        for (int i = 0; i < run; ++i{% if rank %}, from += args->from{{ rank - 1 }}, to += args->to{{ rank - 1 }}{% endif %}) {
            const SOURCE value = ((GLOBAL const SOURCE*)args->source)[from];
            ((GLOBAL TARGET*)args->target)[to] = NARROW(TARGET, WIDEN(SOURCE, value));
        }
        turn += run - 1;
    }
}
