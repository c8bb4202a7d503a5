// Arithmetic that reads the same on scalars and, where LANES > 1, on OpenCL vectors.
//
// A condition is 0 or 1 as a scalar, but a mask as wide as its operands as a vector. Join
// conditions with & and |, and pass one from another type through MASK first.

#define INFINITE BITS_FLOAT(0x7f800000u)
#define SPLAT(type, x) ((V(type))((type)(x)))

#if LANES == 1
#define V(type) type
#define CONVERT(type, x) ((type)(x))
#define MASK(type, condition) (condition)
#define TRUTH(condition) ((i32)(condition))
#define ANY(condition) (condition)
#else
{% set names = {"b8": "uchar", "i8": "char", "u8": "uchar", "i16": "short", "u16": "ushort", "f16": "ushort", "bf16": "ushort", "i32": "int", "u32": "uint", "f32": "float", "i64": "long", "u64": "ulong", "f64": "double"} %}
{% for type, name in names.items() if lanes > 1 %}
#define vector_{{ type }} {{ name }}{{ lanes }}
#define convert_{{ type }} convert_{{ name }}{{ lanes }}
#define mask_{{ type }} convert_{{ "long" if "64" in type else "int" }}{{ lanes }}
{% endfor %}
#define V(type) PASTE(vector_, type)
#define CONVERT(type, x) PASTE(convert_, type)(x)
#define MASK(type, condition) PASTE(mask_, type)(condition)
#define TRUTH(condition) (-convert_i32(condition))
#define ANY(condition) any(condition)
#define LOAD_LANES(from) PASTE(vload, LANES)(0, from)
#define STORE_LANES(x, to) PASTE(vstore, LANES)(x, 0, to)
#define LANE_NUMBERS(type) ((V(type))({{ range(lanes) | join(", ") }}))

DEVICE V(f32) widen_lanes_f16(V(f16) x) { return PASTE(vload_half, LANES)(0, (const half*)&x); }
DEVICE V(f32) widen_lanes_bf16(V(bf16) x) { return PASTE(as_float, LANES)(convert_u32(x) << 16); }
DEVICE V(f16) narrow_lanes_f16(V(f32) x) {
    V(f16) y;
    vstore_half{{ lanes }}_rte(x, 0, (half*)&y);
    return y;
}
DEVICE V(bf16) narrow_lanes_bf16(V(f32) x) {
    const V(u32) bits = PASTE(as_uint, LANES)(x);
    return convert_bf16(x != x ? SPLAT(u32, 0x7fff) : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}
#endif

#define SELECT(type, condition, a, b) (MASK(type, condition) ? (a) : (b))
