# What a driver cannot report. Rates are what the device sustains on random data, in TFLOP/s:
# `fma` and `fma64` without tensor cores, and each dtype on its fastest unit. float32 on tensor
# cores is six bfloat16 products. Rates scale with the number of units that the driver reports.
devices:
  - names: ["NVIDIA H100 80GB HBM3", "NVIDIA H100 SXM*"]
    units: 132
    launch_us: 1.06
    gb_per_s: 3050
    # Units that a cluster of over two blocks can lie within. The other 8 are in groups of two.
    cluster_groups: &hopper_groups [18, 18, 16, 16, 16, 16, 16, 8]
    tflops: &hopper
      {fma: 62, fma64: 31, float16: 780, bfloat16: 780, float32: 130, float64: 62, int8: 1560,
       int1: 15700}
    models: {cuda: h100, opencl: h100-opencl}
  - names: ["NVIDIA H200"]
    units: 132
    launch_us: 1.06
    gb_per_s: 4300
    cluster_groups: *hopper_groups
    tflops: *hopper
    models: {cuda: h200}

# For devices that are not listed. These only rank kernels before a tune.
estimates:
  cuda:
    units: 100
    launch_us: 1.5
    gb_per_s: 1200
    tflops:
      {fma: 35, fma64: 4, float16: 220, bfloat16: 220, float32: 36, float64: 4, int8: 440,
       int1: 3500}
  gpu:
    units: 40
    launch_us: 5
    gb_per_s: 400
    tflops: {fma: 10, fma64: 1, float64: 1, int1: 80}
  cpu:
    units: 1
    vector_bytes: 32
    launch_us: 10
    gb_per_s: 10
    tflops: {fma: 0.1, fma64: 0.05, float64: 0.05, int1: 0.8}

# Folders of models/ that stand in for a device with none of its own, best first.
nearest:
  cuda-gpu: [h100]

# Folders of models/ that were tuned on a CPU. A CPU's name says little, so its whole key must match.
# They stand in for others with the same vectors and from so many to so many threads. Further
# afield they pick no better than the estimates.
cpus:
  zen2: {key: opencl-amd-epyc-intel-opencl-256bit-x2, vector_bytes: 32, threads: [1, 4]}
  xeon: {key: opencl-intel-xeon-processor-intel-opencl-512bit-x16, vector_bytes: 64, threads: [8, 32]}
