# Real PyTorch on the CPU, with two releases of numpy. It needs no card.
format: 1
name: cpu-demo
stack: cpu

axes:
  torch: [2.13.0]
  # An axis of your own: anything that the file refers to as {{ numpy }}.
  numpy: [1.26.4, 2.3.5]

packages:
  - "numpy=={{ numpy }}"

checks:
  - name: numpy-version
    run: python -c 'import numpy; print(numpy.__version__)'
    expect: "{{ numpy }}"

# The stack's defaults are the public Python image and PyTorch's CPU index. To use your own:
# base: registry.example.com/python:3.11
# sources: {vendor: ./wheels, default: "https://mirror.example.com/simple"}
