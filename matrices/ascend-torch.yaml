# Huawei Ascend with PyTorch. torch_npu's .postN selects the CANN release, so the cells are listed one by one.
format: 1
name: ascend-torch
stack: ascend

include:
  - {cann: 8.3.RC1, chip: 910b, torch: 2.7.1, torch_npu: 2.7.1}
  - {cann: 8.5.0, chip: 910b, torch: 2.7.1, torch_npu: 2.7.1.post2}
  - {cann: 8.5.0, chip: 910b, torch: 2.9.0, torch_npu: 2.9.0}
  - {cann: 9.0.0, chip: 910b, torch: 2.10.0, torch_npu: 2.10.0.post2}
  - {cann: 9.0.0, chip: a3, torch: 2.10.0, torch_npu: 2.10.0.post2}

# The default is the engine's own platform; most Ascend hosts are aarch64.
# platform: linux/arm64
