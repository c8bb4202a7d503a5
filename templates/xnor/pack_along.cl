// Packs signs on a GPU, where the packed axis is the one that is closest together in memory.
//
// A thread takes EACH units of UNIT_SIGNS values, THREADS units apart, so that a warp's loads and
// stores are both contiguous. All of its loads are in flight before it looks at one.
{% include "xnor/lines.h" %}
{% include "xnor/negative.h" %}

#define VECTORS (UNIT_SIGNS * (int)sizeof(RAW) / 16)
typedef union { uint4 vectors[VECTORS]; RAW at[UNIT_SIGNS]; } Unit;

KERNEL(THREADS, 1) {
    UNPACK_ARGS();
    const u64 first = (u64)BLOCK_ID * (THREADS * EACH) + THREAD_ID;
    const u32 units = args->words * (32 / UNIT_SIGNS), line_step = THREADS / units, unit_step = THREADS % units;
    u64 line = first / units;
    u32 unit = first - line * units;
    await_prior_kernels();

    Unit values[EACH];
    UNROLLED for (int turn = 0; turn < EACH; ++turn) {
        const i64 left = line < args->lines ? args->length - (i64)unit * UNIT_SIGNS : 0;
        GLOBAL const RAW* from = (GLOBAL const RAW*)args->values + line_offset(args, line) + (i64)unit * UNIT_SIGNS * (ALIGNED ? 1 : args->step);
        if (ALIGNED && left >= UNIT_SIGNS) {
            UNROLLED for (int i = 0; i < VECTORS; ++i) values[turn].vectors[i] = ((GLOBAL const uint4*)from)[i];
        } else {
            UNROLLED for (int i = 0; i < UNIT_SIGNS; ++i) values[turn].at[i] = i < left ? from[i * (ALIGNED ? 1 : args->step)] : 1;
        }
        line += line_step;
        unit += unit_step;
        if (unit >= units) unit -= units, ++line;
    }
    UNROLLED for (int turn = 0; turn < EACH; ++turn) {
        u32 bits = 0;
        UNROLLED for (int i = 0; i < UNIT_SIGNS; ++i)
            if (NEGATIVE(values[turn].at[i])) bits |= 1u << i;
        if (first + turn * THREADS < args->lines * units) ((GLOBAL PASTE(u, UNIT_SIGNS)*)args->packed)[first + turn * THREADS] = bits;
    }
}
