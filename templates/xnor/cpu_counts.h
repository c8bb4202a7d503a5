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

{% from "common/cpu.j2" import define_transpose %}
{{ define_transpose("transpose_words", "Words", lanes) }}
#define NARROWED convert_{{ "short" if int16 else "int" }}{{ lanes }}

// Stores the results of up to LANES rows, given each one's count of differences in lines of
// `pitch`, and its number of `signs`. `thresholds` are those of the columns from `col` on.
DEVICE void store_rows(const Args* args, i64 top, i64 col, int share, int rows, int cols, LOCAL const u32* totals, int pitch,
                       const u32* signs, LOCAL const i32* thresholds) {
#define DOTS(row, at) (signs[row] - 2 * VLOAD(0, totals + (row) * pitch + (at)))
#if PACKED
    ROLLED for (int row = 0; row < rows; ++row)
        ROLLED for (int word = 0; word < cols; word += 32) {
            Words bits = 0;
            UNROLLED for (int i = 0; i < 32; i += LANES)
                bits |= AS(Words, AS(Numbers, DOTS(row, word + i)) < VLOAD(0, thresholds + word + i)) & LANE_BITS << i;
            store_word(args, top + row, col + word, fold_or(bits));
        }
#else
    int done = 0;
#if CONV
    // Pixels of one image lie side by side in the result.
    GLOBAL Number* corner = result_at(args, top, col, share);
    if (rows == LANES && result_at(args, top + LANES - 1, col, share) == corner + LANES - 1 && args->out_row == 1)
        ROLLED for (; done + LANES <= cols; done += LANES) {
            Words dots[LANES];
            UNROLLED for (int i = 0; i < LANES; ++i) dots[i] = DOTS(i, done);
            transpose_words(dots);
            UNROLLED for (int i = 0; i < LANES; ++i) {
                VSTORE(NARROWED(dots[i]), 0, corner + (done + i) * args->out_col);
                PREFETCH_FAR(corner + (done + i) * args->out_col + 32);
            }
        }
#endif
    ROLLED for (int row = 0; row < rows && done < cols; ++row) {
        GLOBAL Number* out = result_at(args, top + row, col, share);
        int i = done;
        if (!CONV && args->out_col == 1 && cols >= LANES) {
            ROLLED for (; i + LANES < cols; i += LANES) VSTORE(NARROWED(DOTS(row, i)), 0, out + i);
            VSTORE(NARROWED(DOTS(row, cols - LANES)), 0, out + cols - LANES);
        } else {
            ONE_BY_ONE for (; i < cols; ++i) out[i * args->out_col] = signs[row] - 2 * totals[row * pitch + i];
        }
    }
#endif
}
