// Copies pieces of A and B into the order in which a register tile reads them, widened, and with
// zeros past their edges. A piece is `lines` rows of A or columns of B, by `depth` of K.
//
// B becomes panels of PANEL columns, and A panels of REGISTER_ROWS rows, each with K outermost.
// Only a K-major A keeps RUN values of a row together, which saves transposing it.
{% set group = 2 if acc == "f64" else 4 %}
#define PANEL (REGISTER_VECTORS * LANES)
#define RUN 8
#define WHOLE_RUNS(depth) (((depth) + RUN - 1) & -RUN)
#define A_INDEX(row, d) (A_K_MAJOR ? (d) / RUN * RUN * REGISTER_ROWS + (row) * RUN + (d) % RUN : (d) * REGISTER_ROWS + (row))
#define PACKER(name) DEVICE void name(LOCAL Factor* to, GLOBAL const INPUT* from, i64 line_stride, i64 k_stride, int lines, int depth)

{% macro copy(count, to, from, done=0) %}
{% set width = [16, 8, 4, 2, 1] | select("le", [count - done, lanes] | min) | first %}
{{ "(%s)[%d] = load_1(%s + %d);" % (to, done, from, done) if width == 1 else "vstore%d(load_%d(%s + %d), 0, %s + %d);" % (width, width, from, done, to, done) }} {{ copy(count, to, from, done + width) if done + width < count -}}
{% endmacro %}

// Whatever vectors cannot do: the last panel, the end of K, and any other strides.
#define PACK_REST(width, index, first_line, last_line, first_d)                                  \
    for (int line = first_line; line < last_line; ++line) {                                      \
        LOCAL Factor* panel = to + line / width * width * WHOLE_RUNS(depth);                        \
        const int lane = line % width;                                                           \
        ONE_BY_ONE for (int d = first_d; d < depth; ++d) panel[index] = load_1(from + line * line_stride + d * k_stride); \
    }

// Leftovers from other problems may be subnormal, which is slow.
DEVICE void clear_last_panel(LOCAL Factor* to, int width, int lines, int depth) {
    LOCAL Factor* panel = to + lines / width * width * WHOLE_RUNS(depth);
    if (lines % width) ROLLED for (int i = 0; i < width * WHOLE_RUNS(depth) / RUN; ++i) vstore8(({{ "double" if acc == "f64" else "float" }}8)0, i, panel);
}

{% macro pack_across(width) %}
    const int whole = line_stride == 1 ? lines / {{ width }} * {{ width }} : 0;
    for (int top = 0; top < depth; top += RUN)
        for (int line = 0; line < whole; line += {{ width }}) {
            LOCAL Factor* panel = to + line * WHOLE_RUNS(depth) + top * {{ width }};
            GLOBAL const INPUT* run = from + top * k_stride + line;
            if ({{ width }} <= 2 * LANES && top + RUN <= depth)
                UNROLLED for (int d = 0; d < RUN; ++d, run += k_stride, panel += {{ width }}) { {{ copy(width, "panel", "run") }}}
            else
                ROLLED for (int d = top; d < MIN(top + RUN, depth); ++d, run += k_stride, panel += {{ width }}) { {{ copy(width, "panel", "run") }}}
        }
    int done = whole;
{% for part in (32, 16, 8, 4, 2) if part < width %}
    if (line_stride == 1 && (lines - whole) & {{ part }}) {
        LOCAL Factor* panel = to + whole * WHOLE_RUNS(depth) + done - whole;
        GLOBAL const INPUT* run = from + done;
        ROLLED for (int d = 0; d < depth; ++d, run += k_stride, panel += {{ width }}) { {{ copy(part, "panel", "run") }}}
        done += {{ part }};
    }
{% endfor %}
    PACK_REST({{ width }}, d * {{ width }} + lane, done, lines, 0)
{% endmacro %}

PACKER(pack_a) {
    clear_last_panel(to, REGISTER_ROWS, lines, depth);
#if A_K_MAJOR
    const int whole = k_stride == 1 ? depth & -RUN : 0;
    for (int line = 0; line < lines; ++line) {
        LOCAL Factor* panel = to + line / REGISTER_ROWS * REGISTER_ROWS * WHOLE_RUNS(depth) + line % REGISTER_ROWS * RUN;
        GLOBAL const INPUT* run = from + line * line_stride;
        _Pragma("unroll 4") for (int d = 0; d < whole; d += RUN, run += RUN, panel += RUN * REGISTER_ROWS) { {{ copy(8, "panel", "run") }}}
    }
    if (whole < depth) PACK_REST(REGISTER_ROWS, A_INDEX(lane, d), 0, lines, whole)
#else
{{ pack_across(register_rows) }}
#endif
}

#if B_K_MAJOR
// Transposes within each 16 bytes of a vector, where shuffles are cheap; the loads do the rest.
{% macro alternate(first, second, parity) %}
(Factors)({% for base in range(0, lanes, group) %}{% for name in (first, second) %}{% for i in range(parity, group, 2) %}{{ name }}.s{{ "%x" % (base + i) }}{{ ", " if not loop.last }}{% endfor %}{{ ", " if not loop.last }}{% endfor %}{{ ", " if not loop.last }}{% endfor %}){% endmacro %}
#define GROUP {{ group }}
DEVICE void transpose(LOCAL Factor* to, GLOBAL const INPUT* from, i64 pitch) {
    Factors v[GROUP], next[GROUP];
    UNROLLED for (int i = 0; i < GROUP; ++i)
        v[i] = (Factors)({% for base in range(0, lanes, group) %}load_{{ group }}(from + (i + {{ base }}) * pitch){{ ", " if not loop.last }}{% endfor %});
    UNROLLED for (int round = 1; round < GROUP; round *= 2) {
        UNROLLED for (int i = 0; i < GROUP / 2; ++i) {
            const Factors x = v[2 * i], y = v[2 * i + 1];
            next[i] = {{ alternate("x", "y", 0) }};
            next[i + GROUP / 2] = {{ alternate("x", "y", 1) }};
        }
        UNROLLED for (int i = 0; i < GROUP; ++i) v[i] = next[i];
    }
    UNROLLED for (int i = 0; i < GROUP; ++i) *(LOCAL Factors*)(to + i * PANEL) = v[i];
}
#endif

PACKER(pack_b) {
    clear_last_panel(to, PANEL, lines, depth);
#if B_K_MAJOR
    const int whole = k_stride == 1 ? lines & -LANES : 0;
    for (int line = 0; line < whole; line += LANES) {
        LOCAL Factor* panel = to + line / PANEL * PANEL * WHOLE_RUNS(depth) + line % PANEL;
        GLOBAL const INPUT* run = from + line * line_stride;
        ROLLED for (int d = GROUP; d <= depth; d += GROUP, run += GROUP, panel += GROUP * PANEL) transpose(panel, run, line_stride);
    }
    if (depth % GROUP) PACK_REST(PANEL, d * PANEL + lane, 0, whole, depth & -GROUP)
    PACK_REST(PANEL, d * PANEL + lane, whole, lines, 0)
#else
{{ pack_across(register_vectors * lanes) }}
#endif
}

// With a short K a tile's own results would come too late, so those LEAD columns on are asked for.
#define LEAD (3 * PANEL)
DEVICE void prefetch_tile(GLOBAL const ACC* corner, i64 pitch) {
    UNROLLED for (int i = 0; i < REGISTER_ROWS; ++i)
        UNROLLED for (int j = 1; j <= CEIL_DIV(PANEL * sizeof(ACC), LINE_BYTES); ++j) PREFETCH((GLOBAL const char*)(corner + i * pitch) + j * LINE_BYTES - 1);
}
