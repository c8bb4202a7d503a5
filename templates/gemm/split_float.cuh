// float32 on bfloat16 tensor cores. Three parts hold all 24 bits of a value, and six of the nine
// products of parts hold all that float32 would keep of a product.
//
// Values are first scaled by 2^16, which gives even subnormals three exact parts. Whatever then
// overflows ends as infinity or NaN, and the epilogue redoes that element with plain FMA.

#define SPLIT_SCALE 0x1p16f
#define SPLIT_UNSCALE 0x1p-32f

// The products of parts, smallest first, so that the tensor cores' truncation costs least.
__device__ constexpr int split_left(int product) { return 0x001102 >> 4 * product & 3; }
__device__ constexpr int split_right(int product) { return 0x010120 >> 4 * product & 3; }

// Splits two values at once; each part holds both, `first` in its low half.
DEVICE void split_pair(f32 first, f32 second, u32& high, u32& middle, u32& low) {
    first *= SPLIT_SCALE;
    second *= SPLIT_SCALE;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(high) : "f"(second), "f"(first));
    first -= BITS_FLOAT(high << 16);
    second -= BITS_FLOAT(high & 0xffff0000);
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(middle) : "f"(second), "f"(first));
    first -= BITS_FLOAT(middle << 16);
    second -= BITS_FLOAT(middle & 0xffff0000);
    low = __byte_perm(FLOAT_BITS(first), FLOAT_BITS(second), 0x7632);  // exact: 8 bits are left
}
