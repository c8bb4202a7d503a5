// What each reduction keeps, and how it takes in more. On a CPU each lane is a reduction of its own.
//
// A thread `absorb`s batches into a Running, in rising order. A batch is combined as a tree, and
// sums of batches are compensated, so the error does not grow with the length. The States of
// threads and blocks then `merge`, in any order, and `finish` makes the result.
{% include "elementwise/operands.h" %}
{% from "reduce/fields.j2" import fields_of %}
{% set real = value[0] == "f" %}
{% set rising = "max" in reduction %}
{% macro tree(operation, first=0, count=batch) %}
{{ "v[%d]" % first if count == 1 else "%s(%s, %s)" % (operation, tree(operation, first, count // 2), tree(operation, first + count // 2, count - count // 2)) -}}
{% endmacro %}

typedef V(INDEX) Count;
typedef struct { {% for name, type in fields_of[reduction] %}V({{ type }}) {{ name }}; {% endfor %}} State;
// `pivot` is the first of the elements behind a result.
typedef struct { State state; Value carry, pivot; } Running;

#define ZERO SPLAT(VALUE, 0)
#define ONE SPLAT(VALUE, 1)
// Of the BATCH values in `v`, which is overwritten, only the first `valid` count. They are runs of
// RUN neighbours, which start at position `first` and lie `step` apart.
#define ABSORB DEVICE void absorb(Running* run, Value* v, Count valid, Count first, Index step)
#define EACH(expression, padding) \
    UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = SELECT(VALUE, SPLAT(INDEX, j) < valid, expression, padding)

{% if real %}
DEVICE Value plus(Value a, Value b) { return a + b; }
DEVICE Value times(Value a, Value b) { return a * b; }

// Kahan's summation. An infinite total would turn the carry into NaN.
DEVICE void add_to_total(Running* run, Value x) {
    const Value addend = x - run->carry, total = run->state.total + addend;
    const Value carry = (total - run->state.total) - addend;
    run->carry = SELECT(VALUE, fabs(carry) < SPLAT(VALUE, INFINITE), carry, ZERO);
    run->state.total = total;
}
{% else %}
// Only unsigned overflow is defined.
DEVICE Value plus(Value a, Value b) { return CONVERT(VALUE, CONVERT(u64, a) + CONVERT(u64, b)); }
DEVICE Value times(Value a, Value b) { return CONVERT(VALUE, CONVERT(u64, a) * CONVERT(u64, b)); }
DEVICE void add_to_total(Running* run, Value x) { run->state.total = plus(run->state.total, x); }
{% endif %}

{% if "max" in reduction or "min" in reduction %}
#define WORST SPLAT(VALUE, {{ {"i32": ("0x7fffffff", "-0x7fffffff - 1"), "i64": ("~(u64)0 >> 1", "(u64)1 << 63"), "u32": ("-1", "0"), "u64": ("-1", "0")}.get(value, ("INFINITE", "-INFINITE"))[rising | int] }})
// NaN beats every number.
#define BEATS(a, b) (!((a) {{ "<=" if rising else ">=" }} (b)) & ((b) == (b)))
DEVICE Value better(Value a, Value b) {
#if __CUDA_ARCH__ >= 800 && {{ (value == "f32") | int }}
    asm("{{ reduction[-3:] }}.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return SELECT(VALUE, (b {{ ">" if rising else "<" }} a) | (b != b), b, a);
#endif
}
{% endif %}

{% if reduction in ("sum", "mean", "prod", "max", "min") %}
{% set operation, identity = {"prod": ("times", "ONE"), "max": ("better", "WORST"), "min": ("better", "WORST")}.get(reduction, ("plus", "ZERO")) %}
DEVICE State nothing() { const State state = { {{ identity }} }; return state; }
DEVICE State merge(State a, State b) { a.total = {{ operation }}(a.total, b.total); return a; }
ABSORB {
    EACH(v[j], {{ identity }});
{% if operation == "plus" %}
    add_to_total(run, {{ tree("plus") }});
{% else %}
    run->state.total = {{ operation }}(run->state.total, {{ tree(operation) }});
{% endif %}
}
#define FINISHED state.total{{ " / SPLAT(VALUE, args->divisor)" if reduction == "mean" }}

{% elif reduction in ("argmax", "argmin") %}
#define NOWHERE SPLAT(INDEX, ~(u64)0 >> (65 - 8 * sizeof(Index)))
DEVICE State nothing() { const State state = {WORST, NOWHERE}; return state; }
DEVICE State merge(State a, State b) {
    a.position = SELECT(INDEX, BEATS(b.total, a.total), b.position,
                        SELECT(INDEX, BEATS(a.total, b.total), a.position, min(a.position, b.position)));
    a.total = better(a.total, b.total);
    return a;
}
ABSORB {
    EACH(v[j], WORST);
    const Value best = {{ tree("better") }};
    const State old = run->state;
    const Count wins = MASK(INDEX, BEATS(best, old.total)) | ((old.position == NOWHERE) & (valid > SPLAT(INDEX, 0)));
    if (!ANY(wins)) return;
    Count which = SPLAT(INDEX, BATCH - 1);
    UNROLLED for (int j = BATCH - 2; j >= 0; --j) which = SELECT(INDEX, v[j] == best, SPLAT(INDEX, j), which);
    if (__builtin_expect(ANY(best != best), 0)) {
        UNROLLED for (int j = BATCH - 2; j >= 0; --j) which = SELECT(INDEX, v[j] != v[j], SPLAT(INDEX, j), which);
    }
    run->state.position = SELECT(INDEX, wins, first + which / RUN * step + which % RUN, old.position);
    run->state.total = better(old.total, best);
}
#define FINISHED state.position

{% elif reduction in ("var", "std") %}
// Chan's update of a mean and the squares around it. Means are relative to the pivot, so that
// rounding them costs nothing when the data lie far from zero.
DEVICE State nothing() { const State state = {ZERO, ZERO, SPLAT(INDEX, 0)}; return state; }
DEVICE Value over(Value x, Count count) {
    const Value divisor = CONVERT(VALUE, max(count, SPLAT(INDEX, 1)));
#if CUDA && {{ (value == "f32") | int }}
    Value reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(divisor));
    return x * reciprocal;
#else
    return x / divisor;
#endif
}
// Moves the mean, and returns the squares that the gap between the two means adds.
DEVICE Value recentre(State* state, Value mean, Count count) {
    const Value gap = mean - state->mean, before = CONVERT(VALUE, state->count);
    state->count += count;
    const Value shift = gap * over(CONVERT(VALUE, count), state->count);
    state->mean += shift;
    return shift * (gap * before);
}
DEVICE State merge(State a, State b) {
    const Value between = recentre(&a, b.mean, b.count);
    a.total += b.total + between;
    return a;
}
ABSORB {
    EACH(v[j] - run->pivot, ZERO);
    const Value mean = {{ tree("plus") }} * SELECT(VALUE, valid == BATCH, ONE / BATCH, over(ONE, valid));
    EACH((v[j] - mean) * (v[j] - mean), ZERO);
    add_to_total(run, {{ tree("plus") }} + recentre(&run->state, mean, valid));
}
#define FINISHED {{ "sqrt" if reduction == "std" }}(state.total / SPLAT(VALUE, args->divisor))

{% elif reduction == "norm" %}
// Squares are of values times `scale`: UP while all are tiny, DOWN once one is huge, else 1.
{% set limit, shift = (40, 88) if value == "f32" else (400, 624) %}
#define UP SPLAT(VALUE, 0x1p{{ shift }}{{ "f" if value == "f32" }})
#define DOWN SPLAT(VALUE, 0x1p-{{ shift }}{{ "f" if value == "f32" }})
#define HUGE_ONE SPLAT(VALUE, 0x1p{{ limit }}{{ "f" if value == "f32" }})
#define TINY_ONE SPLAT(VALUE, 0x1p-{{ limit }}{{ "f" if value == "f32" }})
DEVICE State nothing() { const State state = {ZERO, UP}; return state; }
DEVICE Value larger(Value a, Value b) { return SELECT(VALUE, a > b, a, b); }
DEVICE Value rescaled(Value squares, Value from, Value to) {
    const Value ratio = SELECT(VALUE, from == to, ONE, SELECT(VALUE, (from == UP) & (to == DOWN), ZERO, DOWN));
    return squares * ratio * ratio;
}
DEVICE State merge(State a, State b) {
    const Value scale = SELECT(VALUE, a.scale < b.scale, a.scale, b.scale);
    const State state = {rescaled(a.total, a.scale, scale) + rescaled(b.total, b.scale, scale), scale};
    return state;
}
ABSORB {
    EACH(fabs(v[j]), ZERO);
    const Value top = {{ tree("larger") }}, old = run->state.scale;
    const Value wanted = SELECT(VALUE, top < TINY_ONE, UP, SELECT(VALUE, top > HUGE_ONE, DOWN, ONE));
    const Value scale = run->state.scale = SELECT(VALUE, wanted < old, wanted, old);
    run->state.total = rescaled(run->state.total, old, scale);
    run->carry = rescaled(run->carry, old, scale);
    UNROLLED for (int j = 0; j < BATCH; ++j) v[j] = (v[j] * scale) * (v[j] * scale);
    add_to_total(run, {{ tree("plus") }});
}
#define FINISHED sqrt(state.total) / state.scale
{% endif %}

DEVICE Running start(Value pivot) { const Running run = {nothing(), ZERO, pivot}; return run; }
DEVICE V(OUTCOME) finish(const Args* args, State state) { return CONVERT(OUTCOME, FINISHED); }
