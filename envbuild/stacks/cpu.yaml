# No accelerator. A cell with no framework axis is a plain Python environment.
format: 1
name: cpu
starter: cpu
axes:
  torch: {package: torch}
  mindspore: {package: mindspore}
packages: {torch: vendor, torchvision: vendor, torchaudio: vendor, mindspore: default}

rules:
  - verdict: supported
    reason: A CPU environment needs no vendor SDK.

defaults:
  prefer_builds: [cpu]
  refuse_builds: ["cu*", "rocm*"]
recipes:
  - {name: image, base: "python:3.11-slim-bookworm"}
overrides:
  - when: {torch: "*"}
    sources: {vendor: "https://download.pytorch.org/whl/cpu"}
    packages: [numpy]
  - when: {mindspore: "*"}
    # MindSpore's native code was compiled against numpy 1.
    packages: [numpy<2]

frameworks:
  - {probe: torch, axes: [torch], device: cpu, backend: gloo}
  - {probe: mindspore, axes: [mindspore], device: CPU}

errors:
  - pattern: 'compiled using NumPy 1\.x|_ARRAY_API not found|Numpy is not available'
    cause: The framework was built for numpy 1, and the image has numpy 2 or none.
    remedy: Add "numpy<2" to packages.
  - pattern: 'libgomp\.so\.1: cannot open shared object file'
    cause: The base lacks the OpenMP runtime.
    remedy: Add libgomp1 to system.
