// What the Hopper GEMMs build on. They end by including hopper_main.cuh.
{% include "common/ptx.cuh" %}
{% include "common/hopper.cuh" %}
{% include "gemm/epilogue.h" %}
{% include "gemm/finish.cuh" %}

typedef Ring<STAGES, PAIR> StageRing;
