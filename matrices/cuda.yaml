# NVIDIA CUDA with PyTorch, from PyTorch's index for each CUDA version.
format: 1
name: cuda
stack: cuda

axes:
  cuda: [12.8, 13.0]
  torch: [2.11]
