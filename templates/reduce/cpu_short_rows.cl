// Reduces rows on a CPU, LANES of them at a time. It wins where rows are so short that merging the
// lanes of each would take longer than reading it.
//
// A vector from each row is transposed, which gives every row a lane of its own.
{% include "reduce/shares.h" %}
{% include "reduce/cpu_prefetch.h" %}
{% from "common/cpu.j2" import define_transpose %}
{{ define_transpose("transpose", "Value", lanes) }}

KERNEL(1, 1) {
    BEGIN_KERNEL();
    const Args within = unbounded(args);
    const Index length = args->length, end = MIN((TILE + 1) * args->tiles * LANES, args->results);
    const Count ragged = SPLAT(INDEX, length % BATCH);
    for (Index result = TILE * args->tiles * LANES; result < end;) {
        const Index line_end = MIN(end, result - result % (Index)ROWS + (Index)ROWS);
        for (Offsets top = locate(args, result); result < line_end; top = rows_on(args, top, LANES)) {
            const int rows = MIN(line_end - result, LANES);
            // Where rows follow one another, a vector may run on into the next ones.
            const Index safe = rows < LANES ? 0 : args->rows_follow && result + 2 * LANES <= line_end ? length : length - LANES + 1;
            Running run;
            ONE_BY_ONE for (Index first = 0; first < length; first += BATCH) {
                Value v[LANES];
                Offsets at = stepped(args, top, first);
                prefetch_values(args, top, (i64)first * LANES, BATCH * LANES);
                if (__builtin_expect(first < safe, 1)) {
                    UNROLLED for (int k = 0; k < LANES; ++k, at = rows_on(args, at, 1)) v[k] = value_at(&within, at);
                } else {
                    Value each[LANES];
                    ONE_BY_ONE for (int k = 0; k < LANES; ++k, at = rows_on(args, at, k < rows)) each[k] = value_at(args, at);
                    UNROLLED for (int k = 0; k < LANES; ++k) v[k] = each[k];
                }
                transpose(v);
                if (!first) run = start(v[0]);
                if (first + BATCH <= length) absorb(&run, v, SPLAT(INDEX, BATCH), SPLAT(INDEX, first), 1);
                else absorb(&run, v, ragged, SPLAT(INDEX, first), 1);
            }
            deliver(args, result, top, run.state, rows);
            result += rows;
        }
    }
}
