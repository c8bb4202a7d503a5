// Vectors of LANES values, widened as they are loaded and narrowed as they are stored.
{% include "common/cpu.h" %}
typedef {{ "double" if acc == "f64" else "float" }}{{ lanes if lanes > 1 else "" }} Vector;

{% if lanes == 1 %}
DEVICE Vector load(GLOBAL STORED* from) { return WIDEN(STORED, *from); }
DEVICE void store(GLOBAL STORED* to, Vector value) { *to = NARROW(STORED, value); }
{% elif stored == "f16" %}
DEVICE Vector load(GLOBAL STORED* from) { return vload_half{{ lanes }}(0, (GLOBAL half*)from); }
DEVICE void store(GLOBAL STORED* to, Vector value) { vstore_half{{ lanes }}_rte(value, 0, (GLOBAL half*)to); }
{% elif stored == "bf16" %}
DEVICE Vector load(GLOBAL STORED* from) { return as_float{{ lanes }}(convert_uint{{ lanes }}(vload{{ lanes }}(0, from)) << 16); }
DEVICE void store(GLOBAL STORED* to, Vector value) {
    const uint{{ lanes }} bits = as_uint{{ lanes }}(value), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    vstore{{ lanes }}(convert_ushort{{ lanes }}(value != value ? (uint{{ lanes }})0x7fff : rounded), 0, to);
}
{% else %}
DEVICE Vector load(GLOBAL STORED* from) { return vload{{ lanes }}(0, from); }
DEVICE void store(GLOBAL STORED* to, Vector value) { vstore{{ lanes }}(value, 0, to); }
{% endif %}
