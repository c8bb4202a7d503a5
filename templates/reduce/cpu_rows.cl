// Reduces rows, or a whole array, on a CPU. It wins where the reduced axis is contiguous and fills
// a few vectors.
//
// A work-item takes `tiles` rows, or one share of each. Vectors run along the row, BATCH at a time,
// and their lanes merge at its end.
{% include "reduce/shares.h" %}
{% include "reduce/cpu_prefetch.h" %}
{% from "reduce/fields.j2" import fields_of %}

#define LONG_ROW 32768

KERNEL(1, 1) {
    BEGIN_KERNEL();
    const Args within = unbounded(args);
    const Index begin = SHARE * args->share, end = MIN(begin + args->share, args->length);
    const Index last_result = MIN((TILE + 1) * args->tiles, args->results), first_skip = begin % ROW_LENGTH;
    for (Index result = TILE * args->tiles; result < last_result; ++result) {
        const Offsets row = locate(args, result);
        Running run = start(SPLAT(VALUE, value_at(args, row).s0));
        // With several reduced axes, a row comes in stretches.
        for (Index first = begin, skipped = first_skip; first < end; skipped = 0) {
            const Offsets at = along_reduced(args, row, first);
            const Index count = MIN(end - first, ROW_LENGTH - skipped);
            Value v[BATCH];
            i64 i = 0;
{% if not reduction.startswith("arg") %}
            // Several streams draw more from memory than one. Being an odd number of vectors
            // apart, they fall in different sets of the cache.
            const i64 part = count < LONG_ROW ? 0 : ((count / (BATCH * LANES) - 1) | 1) * LANES;
            for (; i < part; i += LANES) {
                UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_at(&within, stepped(args, at, i + j * part));
                absorb(&run, v, SPLAT(INDEX, BATCH), SPLAT(INDEX, 0), 0);
            }
            i *= BATCH;
{% endif %}
            for (; i + BATCH * LANES <= count; i += BATCH * LANES) {
                if (BATCH <= 4) prefetch_values(args, at, i, BATCH * LANES);  // a longer batch needs no help
                UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_at(&within, stepped(args, at, i + j * LANES));
                absorb(&run, v, SPLAT(INDEX, BATCH), (Index)(first + i) + LANE_NUMBERS(INDEX), LANES);
            }
            if (i < count) {
                UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = value_at(args, stepped(args, at, i + (i + j * LANES < count ? j * LANES : 0)));
                const Count valid = ((Index)(count - i + LANES - 1) - LANE_NUMBERS(INDEX)) / LANES;
                absorb(&run, v, valid, (Index)(first + i) + LANE_NUMBERS(INDEX), LANES);
            }
            first += count;
        }
        State state = run.state, other;
{% for distance in (8, 4, 2, 1) if distance < lanes %}
{% for name, _ in fields_of[reduction] %}
        other.{{ name }} = state.{{ name }}.s{% for k in range(lanes) %}{{ "%x" % ((k + distance) % lanes) }}{% endfor %};
{% endfor %}
        state = merge(state, other);
{% endfor %}
        deliver(args, result, row, state, 1);
    }
}
