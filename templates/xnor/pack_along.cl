// Packs signs on a GPU, where the packed axis is the one that is closest together in memory.
//
// Each line has `teams` teams of LANES threads. A thread takes EACH stretches of values, LANES
// apart, so that a team's loads and stores are both contiguous.
{% include "xnor/lines.h" %}
{% include "xnor/vectors.h" %}

KERNEL(THREADS, 1) {
    UNPACK_ARGS();
    const u64 team = ((u64)BLOCK_ID * THREADS + THREAD_ID) / LANES, line = team / args->teams;
    const i64 first = (team - line * args->teams) * (LANES * EACH) + THREAD_ID % LANES, stretches = args->words * (32 / SIGNS);
    const int count = MIN(args->length - first * SIGNS, LANES * EACH * SIGNS), room = MIN(stretches - first, LANES * EACH);
    const i64 step = DENSE ? 1 : args->step;
    GLOBAL const RAW* from = (GLOBAL const RAW*)args->values + line_offset(args, line) + first * SIGNS * step;
    GLOBAL StretchBits* to = (GLOBAL StretchBits*)args->packed + line * stretches + first;
    await_prior_kernels();
    if (line >= args->lines) return;

    Stretch values[EACH];
    UNROLLED for (int turn = 0; turn < EACH; ++turn) {
        const int skipped = turn * LANES * SIGNS;
        if (DENSE) values[turn] = load_stretch(from + skipped, count - skipped);
        else UNROLLED for (int i = 0; i < SIGNS; ++i) values[turn].at[i / BUNDLE].low.at[i % BUNDLE] = skipped + i < count ? from[(skipped + i) * step] : 0;
    }
    UNROLLED for (int turn = 0; turn < EACH; ++turn) {
        const StretchBits bits = bits_of(values[turn], count - turn * LANES * SIGNS);
        if (turn * LANES < room) to[turn * LANES] = bits;
    }
}
