// Finds a call's elements and evaluates its FORMULA on them.
//
// Results are numbered along the kept axes, and the elements behind one result along the reduced
// axes. Packs and vectors run along the last axis of DIRECTION, where each input has a mode:
// [c]ontiguous (and aligned, for packs), [b]roadcast, or any [s]tride.
{% include "common/divide.h" %}
{% include "elementwise/lanes.h" %}
{% set stored = inputs.split() %}
{# OpenCL's vload and vstore take char, which is signed, but not signed char. #}
{% set spelt = inputs.replace("i8", "char" if lanes > 1 else "i8").split() %}
{% set wide = loaded.split() %}
{% set ranks = {"kept": kept_rank, "reduced": reduced_rank} %}
{% set along = direction ~ (ranks[direction] - 1) %}

typedef INDEX Index;
typedef V(VALUE) Value;
typedef struct { i64 {% for _ in stored %}x{{ loop.index0 }}, {% endfor %}out; } Offsets;

#define ROW_LENGTH ((Index)args->{{ along }})
{% for type in stored %}
#define X{{ loop.index0 }} ((GLOBAL const {{ spelt[loop.index0] }}*)args->x{{ loop.index0 }})
#define STEP{{ loop.index0 }} {{ {"c": "(i64)1", "b": "(i64)0", "s": "args->x%d_%s" % (loop.index0, along)}[modes[loop.index0]] }}
{% endfor %}

DEVICE Index quotient(Index index, i64 size, i64 inverse) {
    return sizeof(Index) == 8 ? index / size : small_quotient(index, inverse);
}

{% for axes, rank in ranks.items() if rank %}
DEVICE Offsets along_{{ axes }}(const Args* args, Offsets at, Index index) {
{% for axis in range(rank) | reverse %}
{% set name = axes ~ axis %}
    {
        const Index rest = {{ "quotient(index, args->%s, args->%s_inverse)" % (name, name) if axis else 0 }};
        const i64 place = index - rest * (Index)args->{{ name }};
{% for _ in stored %}
        at.x{{ loop.index0 }} += place * {{ "STEP%d" % loop.index0 if name == along else "args->x%d_%s" % (loop.index0, name) }};
{% endfor %}
{% if axes == "kept" %}
        at.out += place * args->out_{{ name }};
{% endif %}
        index = rest;
    }
{% endfor %}
    return at;
}
{% endfor %}

DEVICE Offsets locate(const Args* args, Index result) {
    const Offsets origin = {0};
    return along_kept(args, origin, result);
}

// Moves along the last axis of DIRECTION, without leaving it.
#define OUT_STEP args->out_kept{{ kept_rank - 1 }}
DEVICE Offsets stepped(const Args* args, Offsets at, i64 count) {
{% for _ in stored %}
    at.x{{ loop.index0 }} += count * STEP{{ loop.index0 }};
{% endfor %}
{% if direction == "kept" %}
    at.out += count * OUT_STEP;
{% endif %}
    return at;
}

{% if stored %}
DEVICE Value evaluate(const Args* args{% for type in wide %}, V({{ type }}) x{{ loop.index0 }}{% endfor %}) {
    FORMULA
    return CONVERT(VALUE, y);
}
{% endif %}

{% if lanes == 1 %}
#define DEFINE_PACK(name, type) typedef struct __attribute__((aligned(MIN(PACK * sizeof(type), 16)))) { type at[PACK]; } name

DEVICE void store(const Args* args, Offsets at, OUTCOME y) { ((GLOBAL RESULT*)args->out)[at.out] = NARROW(RESULT, y); }

{% if stored %}
// Loading is apart from evaluating, so that a thread can have all its loads in flight at once.
typedef struct { {% for type in stored %}{{ type }} x{{ loop.index0 }}; {% endfor %}} Elements;

DEVICE Elements elements_at(const Args* args, Offsets at) {
    const Elements elements = { {% for _ in stored %}X{{ loop.index0 }}[at.x{{ loop.index0 }}], {% endfor %}};
    return elements;
}
DEVICE Value value_of(const Args* args, Elements elements) {
    return evaluate(args{% for type in stored %}, WIDEN({{ type }}, elements.x{{ loop.index0 }}){% endfor %});
}
#define value_at(args, at) value_of(args, elements_at(args, at))

// The first blocks start while the prior kernel is still running. They may not read yet, but can
// draw their first loads into the L2 cache, which sees that kernel's writes too.
#if __CUDA_ARCH__ >= 900
#define STARTS_EARLY (BLOCK_ID < 1024)
DEVICE void prefetch_at(const Args* args, Offsets at) {
{% for _ in stored %}
    prefetch_line(X{{ loop.index0 }} + at.x{{ loop.index0 }});
{% endfor %}
}
#else
#define STARTS_EARLY 0
#define prefetch_at(args, at)
#endif

{% for type in stored %}
DEFINE_PACK(Pack{{ loop.index0 }}, {{ type }});
{% endfor %}
typedef struct { {% for _ in stored %}Pack{{ loop.index0 }} x{{ loop.index0 }}; {% endfor %}} Packs;

DEVICE Packs packs_at(const Args* args, Offsets at) {
    Packs packs;
{% for i in range(stored | length) %}
{% if modes[i] == "c" %}
    packs.x{{ i }} = *(GLOBAL const Pack{{ i }}*)(X{{ i }} + at.x{{ i }});
{% else %}
    UNROLLED for (int k = 0; k < PACK; ++k) packs.x{{ i }}.at[k] = X{{ i }}[at.x{{ i }} + k * STEP{{ i }}];
{% endif %}
{% endfor %}
    return packs;
}

DEVICE Value value_in(const Args* args, const Packs* packs, int k) {
    return evaluate(args{% for type in stored %}, WIDEN({{ type }}, packs->x{{ loop.index0 }}.at[k]){% endfor %});
}
{% endif %}
{% else %}
// A vector may run past the end of its row, into lanes that the caller ignores. Only one that
// would leave the array takes the slow way.
{% for i in range(stored | length) %}
static __attribute__((noinline)) void gather_last{{ i }}({{ spelt[i] }}* to, GLOBAL const {{ spelt[i] }}* from, i64 at, i64 step, i64 low, i64 high) {
    for (int k = 0; k < LANES; ++k) to[k] = from[clamp(at + k * step, low, high)];
}

DEVICE V({{ wide[i] }}) load{{ i }}(const Args* args, i64 at) {
    const i64 last = at + (LANES - 1) * STEP{{ i }};
    V({{ stored[i] }}) x;
    if (__builtin_expect(last <= args->x{{ i }}_high{% if modes[i] == "s" %} && last >= args->x{{ i }}_low{% endif %}, 1)) {
{% if modes[i] == "c" %}
        x = LOAD_LANES(X{{ i }} + at);
{% else %}
        x = (V({{ stored[i] }}))({% for k in range(lanes) %}{{ ", " if k }}X{{ i }}[at + {{ k }} * STEP{{ i }}]{% endfor %});
{% endif %}
    } else {
        {{ spelt[i] }} gathered[LANES];
        gather_last{{ i }}(gathered, X{{ i }}, at, STEP{{ i }}, args->x{{ i }}_low, args->x{{ i }}_high);
        x = LOAD_LANES(gathered);
    }
    return {{ "widen_lanes_" ~ stored[i] if "f16" in stored[i] else "convert_" ~ wide[i] }}(x);
}
{% endfor %}

DEVICE Value value_at(const Args* args, Offsets at) {
    return evaluate(args{% for _ in stored %}, load{{ loop.index0 }}(args, at.x{{ loop.index0 }}){% endfor %});
}

// Stores the first `count` lanes along the last kept axis.
DEVICE void store(const Args* args, Offsets at, V(OUTCOME) y, i64 count) {
    const V(RESULT) narrowed = {{ "narrow_lanes_" if "f16" in result else "convert_" }}{{ result }}(y);
    typedef {{ result.replace("i8", "char") }} Stored;
    GLOBAL Stored* to = (GLOBAL Stored*)args->out + at.out;
    if (count == 1) {
        *to = narrowed.s0;
    } else if (count >= LANES && OUT_STEP == 1) {
        STORE_LANES(narrowed, to);
    } else {
        Stored each[LANES];
        STORE_LANES(narrowed, each);
        ROLLED for (int k = 0; k < MIN(count, LANES); ++k) to[k * OUT_STEP] = each[k];
    }
}
{% endif %}
