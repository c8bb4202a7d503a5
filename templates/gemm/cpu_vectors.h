// What the GEMM kernels for CPUs share: vectors of sums, even tiles, and the epilogue on a row.
{% include "common/cpu.h" %}
{% set scalar = {"f32": "float", "f64": "double", "i32": "int"}[acc] %}
typedef {{ scalar }}{{ lanes }} Vector;
#define LOAD_VECTOR(from) PASTE(vload, LANES)(0, from)
#define STORE_VECTOR(value, to) PASTE(vstore, LANES)(value, 0, to)

// int8 is multiplied as floats, which is several times faster. Sums of up to 1024 products are
// exact, and become integers before they grow longer.
{% set factor = "double" if acc == "f64" else "float" %}
typedef {{ factor }} Factor;
typedef {{ factor }}{{ lanes }} Factors;
#define AS_SUMS convert_{{ scalar }}{{ lanes }}

// Load so many contiguous inputs, widened.
#define load_1(from) ((Factor)WIDEN(INPUT, *(from)))
{% for width in (2, 4, 8, 16) %}
DEVICE {{ factor }}{{ width }} load_{{ width }}(GLOBAL const INPUT* from) {
{% if input == "f16" %}
    return vload_half{{ width }}(0, (GLOBAL const half*)from);
{% elif input == "bf16" %}
    return as_float{{ width }}(convert_uint{{ width }}(vload{{ width }}(0, from)) << 16);
{% elif input == "i8" %}
    return convert_float{{ width }}(vload{{ width }}(0, (GLOBAL const char*)from));
{% else %}
    return vload{{ width }}(0, from);
{% endif %}
}
{% endfor %}
#define load_wide PASTE(load_, LANES)

DEVICE void store_narrow(Vector value, GLOBAL OUTPUT* to) {
{% if output == "f16" %}
    vstore_half{{ lanes }}_rte(value, 0, (GLOBAL half*)to);
{% elif output == "bf16" %}
    const uint{{ lanes }} bits = as_uint{{ lanes }}(value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    STORE_VECTOR(convert_ushort{{ lanes }}(value != value ? (uint{{ lanes }})0x7fff : rounded), to);
{% else %}
    STORE_VECTOR(value, to);
{% endif %}
}

// The `index`-th of `tiles` nearly equal parts of an axis, in multiples of `unit`: sets its start
// and returns its size. With few threads, one short tile would leave a core idle.
DEVICE int even_out(i64* start, i64 index, i64 extent, i64 tiles, int unit) {
    const i64 units = CEIL_DIV(extent, unit);
    *start = index ? index * units / tiles * unit : 0;
    return (index + 1 < tiles ? (index + 1) * units / tiles * unit : extent) - *start;
}

// A block takes `args->each` pieces in turn, so that tiny products do not each pay to start one.
#define EACH_PIECE for (u32 piece = BLOCK_ID * args->each; piece < MIN((BLOCK_ID + 1) * args->each, args->pieces); ++piece)

DEVICE Place place_of(const Args* args, u32 piece, u32 band, int row_unit, int col_unit, int* rows, int* cols) {
    Place place;
    if (args->pieces == args->batches) {
        place = batch_place(args, piece);
        place.row = place.col = place.k_begin = place.share = 0, place.k_end = args->k;
        *rows = args->m, *cols = args->n;
    } else {
        place = locate(args, piece, band);
        *rows = even_out(&place.row, place.row / TILE_M, args->m, args->tiles_m, row_unit);
        *cols = even_out(&place.col, place.col / TILE_N, args->n, args->tiles_n, col_unit);
    }
    return place;
}

// `activate`, on vectors.
DEVICE Vector activate_lanes(int activation, Vector x) {
#if !INTEGER
    if (activation == 2) return REAL(0.5) * x * (1 + erf(x * REAL(0.7071067811865476)));
    if (activation > 2) return x / (1 + exp(activation == 3 ? -x * (REAL(1.5957691216057308) + REAL(0.07135481627260025) * x * x) : -x));
#endif
    return activation ? (x < 0 ? (Vector)0 : x) : x;
}

DEVICE Vector load_addend(GLOBAL const OUTPUT* from, i64 stride) {
    return stride ? {{ "LOAD_VECTOR" if input == "i8" else "load_wide" }}(from) : (Vector)WIDEN(OUTPUT, *from);
}

// `deliver`, for `count` neighbours in a row. Their sums may lie in the result itself.
DEVICE void deliver_row(const Args* args, const Place* place, i64 row, i64 col, int count, SUMS_SPACE const ACC* sums) {
    int done = 0;
    if (args->partial_pitch) {
        for (; done + LANES <= count; done += LANES)
            STORE_VECTOR(LOAD_VECTOR(sums + done), partial(args, place->share, place->batch, row, col + done));
    } else if (args->out_col == 1 && (u64)(args->c_col | args->bias_col) <= 1) {
        GLOBAL const OUTPUT *bias = &ELEMENT(OUTPUT, bias, *place, row, col), *c = &ELEMENT(OUTPUT, c, *place, row, col);
        GLOBAL OUTPUT* out = &ELEMENT(OUTPUT, out, *place, row, col);
        for (; done + LANES <= count; done += LANES) {
            Vector value = (ACC)args->alpha * LOAD_VECTOR(sums + done);
            if (is_fused(args)) {
                Vector added = args->has_bias ? load_addend(bias + done * args->bias_col, args->bias_col) : (Vector)0;
                if (args->has_c) added += (ACC)args->beta * load_addend(c + done * args->c_col, args->c_col);
                value = activate_lanes(args->activation, value + added);
            }
            store_narrow(value, out + done);
        }
    }
    if (!args->partial_pitch && !is_fused(args)) {
        GLOBAL OUTPUT* out = &ELEMENT(OUTPUT, out, *place, row, col);
        const i64 stride = args->out_col;
        const ACC alpha = args->alpha;
        ONE_BY_ONE for (; done < count; ++done) out[done * stride] = NARROW(OUTPUT, alpha * sums[done]);
    }
    ROLLED for (; done < count; ++done) deliver(args, *place, row, col + done, sums[done]);
}
