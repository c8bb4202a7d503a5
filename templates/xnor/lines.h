// An array as lines along one axis. Its other axes, in order, number the lines.
DEVICE i64 line_offset(const Args* args, u64 line) {
    i64 offset = 0;
{% for axis in range(rank) | reverse %}
    {
        const u64 rest = {{ "line / args->size%d" % axis if axis else 0 }};
        offset += (i64)(line - rest * args->size{{ axis }}) * args->stride{{ axis }};
        line = rest;
    }
{% endfor %}
    return offset;
}
