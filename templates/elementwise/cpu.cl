// An expression of arrays in any layout, for CPUs. A work-item takes `tiles` tiles of the last two
// axes, row by row, in vectors of LANES. Where inputs are TURNED, and run down the tile, it takes
// squares of LANES rows and transposes theirs in registers.
{% include "elementwise/operands.h" %}
{% include "elementwise/cpu_operands.h" %}
{% from "common/cpu.j2" import define_transpose %}
{% set stored, wide = inputs.split(), loaded.split() %}

typedef {{ result.replace("i8", "char") }} Result;
#define NARROWED {{ "narrow_lanes_" if "f16" in result else "convert_" }}{{ result }}
#define RESULT_AT(i) NARROWED(value_at(&within, stepped(args, row, i)))

DEVICE bool streams(const Args* args) {
    return args->large{% for i in range(stored | length) if modes[i] == "c" %} && STREAMS_WELL(args->out, args->x{{ i }}){% endfor %};
}

DEVICE void write_run(const Args* args, Offsets row, i64 count) {
    const Args within = unbounded(args);
    GLOBAL Result* out = (GLOBAL Result*)args->out + row.out;
    i64 i = 0;
    if (count < LANES || OUT_STEP != 1) {
        ONE_BY_ONE for (; i < count; i += LANES) {
            Result each[LANES];
            STORE_LANES(NARROWED(value_at(args, stepped(args, row, i))), each);
            if (i + LANES <= count) UNROLLED for (int k = 0; k < LANES; ++k) out[(i + k) * OUT_STEP] = each[k];
            else ONE_BY_ONE for (int k = 0; k < count - i; ++k) out[(i + k) * OUT_STEP] = each[k];
        }
        return;
    }
    // Two vectors may overlap. Both are read before either is written, since `out` may be an input.
#define WRITE_TWO(i, j) { const V(RESULT) first = RESULT_AT(i), second = RESULT_AT(j); STORE_LANES(first, out + (i)); STORE_LANES(second, out + (j)); }
    if (count >= 32 * LANES) {
        i = UNTIL_ALIGNED(out, LANES);
        WRITE_TWO(0, i)
        i += LANES;
        if (streams(args)) ONE_BY_ONE for (; i + 2 * LANES <= count; i += LANES) STREAM(RESULT_AT(i), (GLOBAL V(RESULT)*)(out + i));
    }
    ONE_BY_ONE for (; i + 3 * LANES <= count; i += 2 * LANES) WRITE_TWO(i, i + LANES)
    if (i + 2 * LANES <= count) STORE_LANES(RESULT_AT(i), out + i), i += LANES;
    WRITE_TWO(i, count - LANES)
}

{% if "t" in turned %}
{% for i in range(stored | length) if turned[i] == "t" %}
{{ define_transpose("transpose%d" % i, "V(%s)" % wide[i], lanes) }}
{% endfor %}
DEVICE void write_square(const Args* args, Offsets at) {
    const Args within = unbounded(args);
{% for i in range(stored | length) if turned[i] == "t" %}
    V({{ wide[i] }}) square{{ i }}[LANES];
    UNROLLED for (int k = 0; k < LANES; ++k) {
        square{{ i }}[k] = {{ "widen_lanes_" ~ stored[i] if "f16" in stored[i] else "convert_" ~ wide[i] }}(LOAD_LANES(X{{ i }} + at.x{{ i }} + k * STEP{{ i }}));
        PREFETCH_FAR((GLOBAL const char*)(X{{ i }} + at.x{{ i }} + k * STEP{{ i }}) + LINE_BYTES);
    }
    transpose{{ i }}(square{{ i }});
{% endfor %}
    ONE_BY_ONE for (int k = 0; k < LANES; ++k, at = rows_on(args, at, 1)) {
{% for i in range(stored | length) if modes[i] == "c" %}
        PREFETCH_FAR((GLOBAL const char*)(X{{ i }} + at.x{{ i }}) + 3 * LINE_BYTES);
{% endfor %}
        PREFETCH_FAR((GLOBAL const char*)((GLOBAL Result*)args->out + at.out) + 3 * LINE_BYTES);
        store(args, at, evaluate(args{% for i in range(stored | length) %}, {{ "square%d[k]" % i if turned[i] == "t" else "load%d(&within, at.x%d)" % (i, i) }}{% endfor %}), LANES);
    }
}
{% endif %}

KERNEL(1, 1) {
    BEGIN_KERNEL();
    const i64 lefts = args->lefts, tops = args->tops;
    for (i64 tile = BLOCK_ID * args->tiles; tile < MIN((BLOCK_ID + 1) * args->tiles, args->planes * tops * lefts); ++tile) {
        const i64 band = tile / lefts, left = tile % lefts * args->width, top = band % tops * args->height;
        const i64 rows = MIN(ROWS - top, args->height), count = MIN(ROW_LENGTH - left, args->width);
        Offsets row = locate(args, (band / tops * ROWS + top) * ROW_LENGTH + left);
        ONE_BY_ONE for (i64 done = 0, squared = 0; done < rows; ++done, row = rows_on(args, row, 1)) {
{% if "t" in turned %}
            if (done % LANES == 0) {
                squared = done + LANES <= rows ? count & -LANES : 0;
                ONE_BY_ONE for (i64 i = 0; i < squared; i += LANES) write_square(args, stepped(args, row, i));
            }
{% endif %}
            write_run(args, stepped(args, row, squared), count - squared);
        }
    }
    if (streams(args)) STREAM_FENCE();
}
