# Huawei Ascend with MindSpore and MindFormers, in the combinations that Huawei released together.
format: 1
name: ascend-mindspore
stack: ascend

include:
  - {cann: 8.5.0, chip: 910b, mindspore: 2.7.2, mindformers: 1.8.0}
  - {cann: 9.0.0, chip: 910b, mindspore: 2.9.0, mindformers: 1.9.0}
  - {cann: 9.1.0, chip: 910b, mindspore: 2.10.0, mindformers: 2.0.0}

# The default is the engine's own platform; most Ascend hosts are aarch64.
# platform: linux/arm64
