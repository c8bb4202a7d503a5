// The epilogue's steps on sums that are still in registers.

DEVICE Pack<OUTPUT, 2> narrow_pair(ACC first, ACC second) {
#if INPUT_BYTES == 2
    union { u32 word; Pack<OUTPUT, 2> pair; };
    asm("cvt.rn.{{ input }}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
    return pair;
#else
    return {first, second};
#endif
}

#if INPUT_BYTES == 2
// Each smooth activation is x times the logistic function of x P(x^2). For gelu, P is a fit that
// leaves an error below 3e-6, which is far inside a 16-bit result's rounding.
template <int COUNT>
DEVICE void activate_all(int activation, f32 (&values)[COUNT]) {
    if (activation == 1) {
        UNROLLED for (int i = 0; i < COUNT; ++i) values[i] = activate(1, values[i]);
        return;
    }
    constexpr f32 GELU[] = {1.59570262f, 0.0727795414f, -1.22124454e-4f, -9.84186318e-5f, 6.69203664e-6f, -2.06578236e-7f, 2.5214153e-9f};
    constexpr f32 GELU_TANH[7] = {1.59576912f, 0.0713548163f}, SILU[7] = {1}, TO_BASE_2 = -1.44269504f;
    f32 terms[7];
    UNROLLED for (int n = 0; n < 7; ++n) terms[n] = TO_BASE_2 * (activation == 2 ? GELU[n] : activation == 3 ? GELU_TANH[n] : SILU[n]);
    UNROLLED for (int i = 0; i < COUNT; ++i) {
        const f32 x = values[i], square = fminf(x * x, 36);
        f32 gate = terms[6];
        UNROLLED for (int n = 5; n >= 0; --n) gate = fmaf(gate, square, terms[n]);
        asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(gate) : "f"(gate * x));
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(gate) : "f"(1 + gate));
        values[i] = x * gate;
    }
}
#else
// Exact activations are long, so the values take turns in one copy of the code.
template <int COUNT>
DEVICE void activate_all(int activation, ACC (&values)[COUNT]) {
    constexpr int AT_ONCE = COUNT > 8 ? 4 : 1;
    if (INTEGER || activation == 1) {
        UNROLLED for (int i = 0; i < COUNT; ++i) values[i] = activate(1, values[i]);
    } else ROLLED for (int turn = 0; turn < COUNT; turn += AT_ONCE) {
        ACC done[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; ++i) done[i] = activate(activation, values[i]);
        UNROLLED for (int i = 0; i < COUNT; ++i) values[i] = i + AT_ONCE < COUNT ? values[i + AT_ONCE] : done[i % AT_ONCE];
    }
}
#endif

// False if split floats overflowed somewhere, so that store_result must repair the sums.
template <int COUNT>
DEVICE bool all_finite(const ACC (&sums)[COUNT]) {
#if REPAIRS
    f32 taints[4] = {};
    UNROLLED for (int i = 0; i < COUNT; ++i) taints[i % 4] = fmaf(sums[i], 0.0f, taints[i % 4]);
    return taints[0] + taints[1] + taints[2] + taints[3] == 0;
#else
    return true;
#endif
}

// The bias, or beta times c, from one element on.
struct Addend {
    const OUTPUT* corner;
    i64 row_step, col_step;
    ACC scale;

    DEVICE Addend(const Args* args, const Place& place, bool is_c, i64 row, i64 col)
        : row_step(is_c ? args->c_row : args->bias_row), col_step(is_c ? args->c_col : args->bias_col), scale(is_c ? (ACC)args->beta : 1) {
        corner = (is_c ? MATRIX(OUTPUT, c, place) : MATRIX(OUTPUT, bias, place)) + row * row_step + col * col_step;
    }
    DEVICE ACC at(int row, int col, bool exists) const { return scale * WIDEN(OUTPUT, exists ? corner[row * row_step + col * col_step] : 0); }
};
