{% include "elementwise/cpu_operands.h" %}

#define LEAD_BYTES 4096

// Prefetches `count` values of each contiguous input, from some way past the `skipped` at `at`.
DEVICE void prefetch_values(const Args* args, Offsets at, i64 skipped, const int count) {
{% for i in range(modes | length) if modes[i] == "c" %}
    UNROLLED for (int j = 0; j < count * sizeof(*X{{ i }}); j += LINE_BYTES) PREFETCH_FAR((GLOBAL const char*)(X{{ i }} + at.x{{ i }} + skipped) + LEAD_BYTES + j);
{% endfor %}
}
