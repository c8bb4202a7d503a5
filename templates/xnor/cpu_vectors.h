// Vectors of LANES words, for CPUs.
typedef uint{{ lanes }} Words;
typedef int{{ lanes }} Numbers;
#define VLOAD PASTE(vload, LANES)
#define VSTORE PASTE(vstore, LANES)
#define LANE_BITS ((Words)({% for i in range(lanes) %}{{ 2 ** i }}{{ "" if loop.last else ", " }}{% endfor %}))

DEVICE u32 fold_or(Words v{{ lanes }}) {
{% for half in (8, 4, 2) if half < lanes %}
    const uint{{ half }} v{{ half }} = v{{ 2 * half }}.lo | v{{ 2 * half }}.hi;
{% endfor %}
    return v2.x | v2.y;
}
