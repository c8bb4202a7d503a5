// What the CPU's products share: counting bits, and turning counts of differences into results.
{% include "xnor/problem.h" %}
{% include "xnor/cpu_vectors.h" %}
{% include "common/cpu.h" %}

// OpenCL's own popcount becomes a scalar loop, even where there is an instruction. LLVM's does not.
typedef uchar Bytes __attribute__((ext_vector_type(4 * LANES)));
#define AS(type, x) __builtin_astype(x, type)
#ifdef SIMULATED
#define ones_in popcount
DEVICE Words ones_in_bytes(Words x) {
    return popcount(x & 0xffu) | popcount(x & 0xff00u) << 8 | popcount(x & 0xff0000u) << 16 | popcount(x >> 24) << 24;
}
#else
Words ones_in(Words) __asm("llvm.ctpop.v{{ lanes }}i32");
Bytes count_bytes(Bytes) __asm("llvm.ctpop.v{{ 4 * lanes }}i8");
#define ones_in_bytes(x) AS(Words, count_bytes(AS(Bytes, x)))
#endif

DEVICE void store_row(const Args* args, Place place, i64 row, int cols, LOCAL const u32* totals, LOCAL const i32* thresholds) {
    const u32 signs = signs_in(args, row_of(args, row), place.share);
#if PACKED
    for (int word = 0; word < cols; word += 32) {
        Words bits = 0;
        UNROLLED for (int i = 0; i < 32; i += LANES) {
            const Numbers dots = PASTE(as_int, LANES)(signs - 2 * VLOAD(0, totals + word + i));
            bits |= PASTE(as_uint, LANES)(dots < VLOAD(0, thresholds + word + i)) & LANE_BITS << i;
        }
        store_word(args, row, place.col + word, fold_or(bits));
    }
#else
    GLOBAL Number* out = result_at(args, row, place.col, place.share);
    int i = 0;
    for (; args->out_col == 1 && i + LANES <= cols; i += LANES)
        VSTORE(convert_{{ "short" if int16 else "int" }}{{ lanes }}(signs - 2 * VLOAD(0, totals + i)), 0, out + i);
    ROLLED for (; i < cols; ++i) out[i * args->out_col] = signs - 2 * totals[i];
#endif
}
