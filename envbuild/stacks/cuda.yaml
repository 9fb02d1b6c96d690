# NVIDIA CUDA.
format: 1
name: cuda
starter: cuda
axes:
  cuda: {}
  torch: {package: torch}
packages: {torch: vendor, torchvision: vendor, torchaudio: vendor, triton: vendor}

rules:
  - when: {cuda: 13.0, torch: 2.11}
    verdict: supported
    reason: torch 2.11.0+cu130 passed envbuild's probes on an H200 with driver 580, outside a container.
    source: envbuild's docs/stacks.md
  - {when: {cuda: "<11"}, verdict: rejected, source: the cuda stack, reason: The stack covers CUDA 11 and later.}

defaults:
  refuse_builds: [cpu, "rocm*"]
recipes:
  # Only the devel images have nvcc, and none has a Python.
  - name: image
    when: {cuda: [==13.0, 13.0.1]}
    base: nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
    system: [python3-venv]
  - name: image
    when: {cuda: "*"}
    base: "nvidia/cuda:{{ cuda.full }}-devel-ubuntu22.04"
    system: [python3-venv]

overrides:
  - when: {cuda: "*"}
    sources: {vendor: "https://download.pytorch.org/whl/cu{{ cuda.major }}{{ cuda.minor }}"}
    prefer_builds: ["cu{{ cuda.major }}{{ cuda.minor }}"]
    refuse_builds: ["cu*"]
  - {when: {torch: "*"}, packages: [numpy]}
  - {when: {cuda: 11}, minimum_driver: 450}
  - {when: {cuda: 12}, minimum_driver: 525}
  - {when: {cuda: 13}, minimum_driver: 580}
  # NVIDIA's images need the driver that came with their release, which is newer than the major version's minimum.
  - {when: {cuda: 12.4}, minimum_driver: 550.54.14}
  - {when: {cuda: 12.6}, minimum_driver: 560.28.03}
  - {when: {cuda: 12.8}, minimum_driver: 570.26}
  - {when: {cuda: 12.9}, minimum_driver: 575.51.03}

run:
  runtimes: [nvidia]
  select: NVIDIA_VISIBLE_DEVICES
  env: {NVIDIA_DRIVER_CAPABILITIES: "compute,utility"}
  shm_size: 8g
  without_runtime: {gpus: true}
  runners:
    kubernetes: {resource: nvidia.com/gpu, runtime_class: nvidia}
    podman: {cdi_kind: nvidia.com/gpu}
    apptainer: {card_nodes: [/dev/nvidia], nv: true, visible: CUDA_VISIBLE_DEVICES}
    slurm: {gres: gpu, cards_from: CUDA_VISIBLE_DEVICES}
  reader:
    run: ["nvidia-smi --query-gpu=driver_version,name --format=csv,noheader"]
    driver: ['^(\d+\.[\d.]+), ']
    devices: ['^\d+\.[\d.]+, (.+)$']
    no_devices: No devices were found

toolchain:
  axis: cuda
  run: nvcc --version
  expect: 'release \d+\.\d+, V\S+'
  version:
    # The third number in nvcc's version is not CUDA's, so the image's variable is read first.
    - {run: 'nvcc --version | grep -qF "release ${CUDA_VERSION%.*}," && echo "$CUDA_VERSION"', pattern: '^(\d+\.\d+\.\d+)$'}
    - {run: nvcc --version, pattern: 'release (\d+\.\d+),'}

kernel:
  file: x.cu
  build: nvcc x.cu -o kernel
  source: |
    #include <cstdio>
    #include <cstdlib>
    __global__ void odd(int *out) { out[blockIdx.x] = 2 * blockIdx.x + 1; }
    int main(int, char **argv) {
      int n = atoi(argv[1]), *device = nullptr, *host = (int *)calloc(n, sizeof(int));
      cudaMalloc(&device, n * sizeof(int));
      odd<<<n, 1>>>(device);
      cudaMemcpy(host, device, n * sizeof(int), cudaMemcpyDeviceToHost);
      cudaError_t error = cudaGetLastError();
      if (error != cudaSuccess) { fprintf(stderr, "%s\n", cudaGetErrorString(error)); return 1; }
      long sum = 0;
      for (int i = 0; i < n; i++) sum += host[i];
      printf("sum=%ld\n", sum);
    }

frameworks:
  - {probe: torch, axes: [torch], device: cuda, backend: nccl, tf32_switches: [cudnn]}

errors:
  - pattern: 'could not select device driver|failed to discover GPU vendor'
    status: not-run
    cause: The engine has no NVIDIA Container Toolkit.
    remedy: Install the toolkit on the host, and restart Docker.
  - pattern: 'unsatisfied condition: cuda>=|driver on your system is too old|driver version is insufficient'
    status: not-run
    cause: The host's driver is too old for this CUDA.
    remedy: Upgrade the driver, or use an older CUDA.
  - pattern: 'no kernel image is available'
    cause: This build has no code for the card's architecture.
    remedy: Use a CUDA and torch build that covers the card.
  - pattern: 'nvcc: (command )?not found'
    cause: The image has no nvcc; only the devel images have it.
    remedy: Start from a devel image.
  - pattern: 'Torch not compiled with CUDA enabled'
    cause: torch is a CPU build.
    remedy: Take torch from PyTorch's index for this CUDA version.
