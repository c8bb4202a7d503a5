// Divides a number below 2^31 with no division, by an `inverse` from core/operand.py.
DEVICE int small_quotient(u32 x, i64 inverse) { return (u64)x * (u32)inverse >> (inverse >> 32); }
