// One warp's step on the tensor cores, for each input type. A fragment is 16 rows of A or 16
// columns of B, by ATOM_K. B's registers are ordered so that each half feeds one instruction.

#define ATOM_K (INPUT_BYTES == 8 ? 8 : 16)

// Register q of a fragment holds the second 8 lines, and the second half of K, if these are 1.
template <bool IS_B> __device__ constexpr int line_half(int q) { return IS_B ? q >> 1 : q & 1; }
template <bool IS_B> __device__ constexpr int k_half(int q) { return IS_B ? q & 1 : q >> 1; }

template <bool K_MAJOR, int PITCH>
DEVICE const INPUT* in_tile(const char* tile, int line, int k) {
    return (const INPUT*)(tile + (K_MAJOR ? line : k) * PITCH) + (K_MAJOR ? k : line);
}

#if INPUT_BYTES < 8
{% set type = "f16" if input == "f16" else "bf16" %}
DEVICE void mma(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.{{ type }}.{{ type }}.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

#if INPUT_BYTES == 2
struct Fragment { u32 words[4]; };

template <bool IS_B, bool K_MAJOR, int PITCH>
DEVICE void load_fragment(Fragment& fragment, const char* tile, int line, int k, int lane) {
    line += 8 * line_half<IS_B>(lane / 8) + (K_MAJOR ? lane % 8 : 0);
    k += 8 * k_half<IS_B>(lane / 8) + (K_MAJOR ? 0 : lane % 8);
    load_matrices<!K_MAJOR>(fragment.words, shared_address(in_tile<K_MAJOR, PITCH>(tile, line, k)));
}

DEVICE void multiply(ACC (&sums)[4], const Fragment& a, const Fragment& b, int half) {
    mma(sums, a.words, b.words[2 * half], b.words[2 * half + 1]);
}

#elif INPUT_BYTES == 4
{% include "gemm/split_float.cuh" %}
struct Fragment { u32 parts[3][4]; };

template <bool IS_B, bool K_MAJOR, int PITCH>
DEVICE void load_fragment(Fragment& fragment, const char* tile, int line, int k, int lane) {
    UNROLLED for (int q = 0; q < 4; ++q) {
        const f32* first = in_tile<K_MAJOR, PITCH>(tile, line + 8 * line_half<IS_B>(q) + lane / 4,
                                                   k + 8 * k_half<IS_B>(q) + lane % 4 * 2);
        const float2 pair = K_MAJOR ? *(const float2*)first : make_float2(first[0], first[PITCH / 4]);
        split_pair(pair.x, pair.y, fragment.parts[0][q], fragment.parts[1][q], fragment.parts[2][q]);
    }
}

// Tensor cores truncate, so the running sum is kept outside them.
DEVICE void multiply(ACC (&sums)[4], const Fragment& a, const Fragment& b, int half) {
    f32 step[4] = {};
    UNROLLED for (int product = 0; product < 6; ++product) {
        const u32 (&right)[4] = b.parts[split_right(product)];
        mma(step, a.parts[split_left(product)], right[2 * half], right[2 * half + 1]);
    }
    UNROLLED for (int i = 0; i < 4; ++i) sums[i] += step[i];
}

#else
struct Fragment { f64 values[4]; };

template <bool IS_B, bool K_MAJOR, int PITCH>
DEVICE void load_fragment(Fragment& fragment, const char* tile, int line, int k, int lane) {
    UNROLLED for (int q = 0; q < 4; ++q)
        fragment.values[q] = *in_tile<K_MAJOR, PITCH>(tile, line + 8 * line_half<IS_B>(q) + lane / 4,
                                                      k + 4 * k_half<IS_B>(q) + lane % 4);
}

DEVICE void multiply(ACC (&sums)[4], const Fragment& a, const Fragment& b, int half) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(a.values[0]), "d"(a.values[1]), "d"(a.values[2]), "d"(a.values[3]),
          "d"(b.values[2 * half]), "d"(b.values[2 * half + 1]));
#else
    UNROLLED for (int q = 0; q < 4; ++q)
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(sums[q % 2 * 2]), "+d"(sums[q % 2 * 2 + 1]) : "d"(a.values[q]), "d"(b.values[2 * half + q / 2]));
#endif
}
#endif
