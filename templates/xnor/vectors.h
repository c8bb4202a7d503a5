// The signs of 16 bytes of values at a time, on a GPU. They are neighbours in memory if DENSE,
// and may start anywhere unless ALIGNED.
{% include "xnor/negative.h" %}
#if CUDA
{% include "common/ptx.cuh" %}
#endif

#define VALUE_BITS {{ raw[1:] }}
#define BUNDLE (128 / VALUE_BITS)
typedef union { uint4 whole; u32 words[4]; RAW at[BUNDLE]; } Bundle;

// Loading is apart from looking, so that a thread can have many loads in flight.
typedef struct { Bundle low, high; int shift; } Loaded;

// Only the first `count` values need exist.
DEVICE Loaded load_bundle(GLOBAL const RAW* from, int count) {
    Loaded loaded = {0};
#if CUDA
    // An aligned vector that holds one of the values lies in the same page of memory.
    loaded.shift = ALIGNED ? 0 : (u64)from % 16;
    const uint4* vectors = (const uint4*)((const char*)from - loaded.shift);
    if (count > 0) loaded.low.whole = vectors[0];
    if (count > (loaded.shift ? (16 - loaded.shift) / (int)sizeof(RAW) : 0x7fffffff)) loaded.high.whole = vectors[1];
#else
    if (ALIGNED && count >= BUNDLE) loaded.low.whole = *(GLOBAL const uint4*)from;
    else UNROLLED for (int i = 0; i < BUNDLE; ++i) loaded.low.at[i] = i < count ? from[i] : 0;
#endif
    return loaded;
}

DEVICE Bundle values_of(Loaded loaded) {
#if CUDA && DENSE && !ALIGNED
    loaded.low.whole = shifted<sizeof(RAW)>(loaded.low.whole, loaded.high.whole, loaded.shift);
#endif
    return loaded.low;
}

#if VALUE_BITS < 32
#define LOWEST (0xffffffffu / (RAW)~0)  // the lowest bit of each value in a word
#define MAGNITUDES (~(LOWEST << (VALUE_BITS - 1)))

// 1 in place of each negative value of a word, and 0 in place of the others.
DEVICE u32 negative_flags(u32 word) {
#if CUDA && NEGATIVES == 0x7c00
    asm("set.lt.u32.f16x2 %0, %0, %1;" : "+r"(word) : "r"(0));
    return word & LOWEST;
#else
    // Each of these sums carries into a value's top bit.
    const u32 magnitudes = word & MAGNITUDES, nonzero = magnitudes + MAGNITUDES, not_a_number = nonzero - (u32)NEGATIVES * LOWEST;
    const bool is_bool = NEGATIVES == 1, is_integer = FIRST_NEGATIVE == NEGATIVES;
    return (is_bool ? ~(word | nonzero) : is_integer ? word : word & nonzero & ~not_a_number) >> (VALUE_BITS - 1) & LOWEST;
#endif
}
#endif

// A bit for each value, the first one's lowest.
DEVICE u32 negative_bits(Bundle bundle) {
    u32 bits = 0;
#if VALUE_BITS == 8
    UNROLLED for (int i = 0; i < 4; ++i) bits += negative_flags(bundle.words[i]) * 0x10204080u >> 28 << 4 * i;
#elif VALUE_BITS == 16
    UNROLLED for (int i = 0; i < 4; ++i) bits += negative_flags(bundle.words[i]) << 2 * i;
    bits = (bits | bits >> 15) & 0xff;
#else
    UNROLLED for (int i = 0; i < BUNDLE; ++i)
        if (NEGATIVE(bundle.at[i])) bits |= 1u << i;
#endif
    return bits;
}

// A stretch is the fewest bundles that make whole bytes of signs.
#define SIGNS MAX(BUNDLE, 8)
typedef struct { Loaded at[SIGNS / BUNDLE]; } Stretch;
typedef {{ "u16" if raw == "u8" else "u8" }} StretchBits;

DEVICE Stretch load_stretch(GLOBAL const RAW* from, int count) {
    Stretch stretch;
    UNROLLED for (int i = 0; i < SIGNS / BUNDLE; ++i) stretch.at[i] = load_bundle(from + i * BUNDLE, count - i * BUNDLE);
    return stretch;
}

DEVICE StretchBits bits_of(Stretch stretch, int count) {
    u32 bits = 0;
    UNROLLED for (int i = 0; i < SIGNS / BUNDLE; ++i) bits |= negative_bits(values_of(stretch.at[i])) << i * BUNDLE;
    return bits & ~(~0u << MIN(MAX(count, 0), SIGNS));
}
