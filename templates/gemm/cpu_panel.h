// What the CPU kernels share. Their inner loop is REGISTER_ROWS rows of A times a panel of B.
{% set vector = {"f32": "float", "f64": "double", "i32": "int"}[acc] ~ lanes %}
typedef {{ vector }} Vector;
#define PANEL (REGISTER_VECTORS * LANES)
#define LOAD_VECTOR(from) PASTE(vload, LANES)(0, from)
#define STORE_VECTOR(value, to) PASTE(vstore, LANES)(value, 0, to)

typedef struct { Vector at[REGISTER_ROWS][REGISTER_VECTORS]; } Sums;

DEVICE Sums multiply_panel(LOCAL const ACC* a, int a_row, int a_col, LOCAL const ACC* panel, int depth) {
    Sums sums = {{{0}}};
    _Pragma("unroll 4") for (int d = 0; d < depth; ++d)
        UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i)
            UNROLLED for (int j = 0; j < REGISTER_VECTORS; ++j)
                sums.at[i][j] += a[i * a_row + d * a_col] * ((LOCAL const Vector*)panel)[d * REGISTER_VECTORS + j];
    return sums;
}

// Moves a tile's `start` so that all tiles along an axis are nearly one size, in multiples of
// `unit`, and returns that size. With few threads, one short tile would leave a core idle.
DEVICE int even_out(i64* start, i64 extent, i64 tiles, int tile, int unit) {
    const i64 index = *start / tile, units = CEIL_DIV(extent, unit);
    *start = index * units / tiles * unit;
    return MIN((index + 1) * units / tiles * unit, extent) - *start;
}

DEVICE Vector load_wide(GLOBAL const INPUT* from) {
{% if input == "f16" %}
    return vload_half{{ lanes }}(0, (GLOBAL const half*)from);
{% elif input == "bf16" %}
    return as_{{ vector }}(convert_uint{{ lanes }}(LOAD_VECTOR(from)) << 16);
{% elif input == "i8" %}
    return convert_{{ vector }}(LOAD_VECTOR((GLOBAL const char*)from));
{% else %}
    return LOAD_VECTOR(from);
{% endif %}
}

DEVICE ACC sum_of_lanes(Vector lanes{{ lanes }}) {
{% for width in (8, 4, 2) if width < lanes %}
    const {{ vector | replace(lanes | string, width | string) }} lanes{{ width }} = lanes{{ 2 * width }}.lo + lanes{{ 2 * width }}.hi;
{% endfor %}
    return lanes2.lo + lanes2.hi;
}

// Widens `count` contiguous values.
DEVICE void pack_run(LOCAL ACC* to, GLOBAL const INPUT* from, int count) {
    int i = 0;
    ROLLED for (; i + LANES <= count; i += LANES) STORE_VECTOR(load_wide(from + i), to + i);
    ROLLED for (; i < count; ++i) to[i] = WIDEN(INPUT, from[i]);
}
