// What the CPU's kernels add to operands.h.
{% include "common/cpu.h" %}
{% set arrays = range(modes | length) %}

// For vectors that are known to end within their rows. These bounds fold the loads' tests away.
DEVICE Args unbounded(const Args* args) {
    Args copy = *args;
{% for i in arrays %}
    copy.x{{ i }}_low = LONG_MIN, copy.x{{ i }}_high = LONG_MAX;
{% endfor %}
    return copy;
}

// Moves from row to row: along the innermost kept axis that vectors do not run along.
{% set axis = "kept%d" % (kept_rank - 1 - (direction == "kept")) %}
#define ROWS args->{{ axis }}
DEVICE Offsets rows_on(const Args* args, Offsets at, i64 count) {
{% for i in arrays %}
    at.x{{ i }} += count * args->x{{ i }}_{{ axis }};
{% endfor %}
    at.out += count * args->out_{{ axis }};
    return at;
}
