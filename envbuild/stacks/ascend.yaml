# Huawei Ascend. Every name, version and address here was read in a public source; none was run on a card.
format: 1
name: ascend
starter: ascend-torch
axes:
  cann: {}
  chip: {values: [910, 910b, a3, 310p, 950], default: 910b, device: true}
  mindspore: {package: mindspore}
  mindformers: {package: mindformers}
  torch: {package: torch}
  torch_npu: {package: torch_npu, exact: true}
# torch_npu refuses to load beside a CUDA build of torch, so torch comes from PyTorch's CPU index.
packages: {torch: vendor, torchvision: vendor, torchaudio: vendor, torch_npu: default, mindspore: default}
forbid: ["nvidia-*", "cuda-*"]

x-rules:
  - &pytorch Ascend/pytorch, COMPATIBILITY.en.md
  - &mindformers the README of mindformers 2.1.0, and each release's wheel metadata
  - &same_torch {verdict: rejected, source: *pytorch, reason: torch_npu needs the torch of its own version.}
  - &released_together {verdict: supported, source: *mindformers, reason: Huawei released these versions together.}
  - &other_mindspore {verdict: rejected, source: *mindformers}

rules:
  # Each torch_npu release is for one CANN release. Its .postN tells which.
  - {when: {cann: ==9.1.0, torch_npu: &for9_1_0 [==2.12.0, ==2.11.0, ==2.10.0.post4, ==2.9.0.post6, ==2.7.1.post8]},
     verdict: supported, source: *pytorch, reason: Huawei pairs this torch_npu with CANN 9.1.0.}
  - {when: {cann: [==9.0.0, ==8.5.0, ==8.3.RC1, ==8.2.RC1, ==8.1.RC1], torch_npu: *for9_1_0},
     verdict: rejected, source: *pytorch, reason: This torch_npu is the release for CANN 9.1.0.}
  - {when: {cann: ==9.0.0, torch_npu: &for9_0_0 [==2.10.0.post2, ==2.9.0.post2, ==2.8.0.post4, ==2.7.1.post4]},
     verdict: supported, source: *pytorch, reason: Huawei pairs this torch_npu with CANN 9.0.0.}
  - {when: {cann: [==9.1.0, ==8.5.0, ==8.3.RC1, ==8.2.RC1, ==8.1.RC1], torch_npu: *for9_0_0},
     verdict: rejected, source: *pytorch, reason: This torch_npu is the release for CANN 9.0.0.}
  - {when: {cann: ==8.5.0, torch_npu: &for8_5_0 [==2.9.0, ==2.8.0.post2, ==2.7.1.post2, ==2.6.0.post5]},
     verdict: supported, source: *pytorch, reason: Huawei pairs this torch_npu with CANN 8.5.0.}
  - {when: {cann: [==9.1.0, ==9.0.0, ==8.3.RC1, ==8.2.RC1, ==8.1.RC1], torch_npu: *for8_5_0},
     verdict: rejected, source: *pytorch, reason: This torch_npu is the release for CANN 8.5.0.}
  - {when: {cann: ==8.3.RC1, torch_npu: &for8_3_RC1 [==2.8.0, ==2.7.1, ==2.6.0.post3, ==2.1.0.post17]},
     verdict: supported, source: *pytorch, reason: Huawei pairs this torch_npu with CANN 8.3.RC1.}
  - {when: {cann: [==9.1.0, ==9.0.0, ==8.5.0, ==8.2.RC1, ==8.1.RC1], torch_npu: *for8_3_RC1},
     verdict: rejected, source: *pytorch, reason: This torch_npu is the release for CANN 8.3.RC1.}
  - {when: {cann: ==8.2.RC1, torch_npu: &for8_2_RC1 [==2.6.0, ==2.5.1.post1, ==2.1.0.post13]},
     verdict: supported, source: *pytorch, reason: Huawei pairs this torch_npu with CANN 8.2.RC1.}
  - {when: {cann: [==9.1.0, ==9.0.0, ==8.5.0, ==8.3.RC1, ==8.1.RC1], torch_npu: *for8_2_RC1},
     verdict: rejected, source: *pytorch, reason: This torch_npu is the release for CANN 8.2.RC1.}
  - {when: {cann: ==8.1.RC1, torch_npu: &for8_1_RC1 [==2.5.1, ==2.4.0.post4, ==2.3.1.post6, ==2.1.0.post12]},
     verdict: supported, source: *pytorch, reason: Huawei pairs this torch_npu with CANN 8.1.RC1.}
  - {when: {cann: [==9.1.0, ==9.0.0, ==8.5.0, ==8.3.RC1, ==8.2.RC1], torch_npu: *for8_1_RC1},
     verdict: rejected, source: *pytorch, reason: This torch_npu is the release for CANN 8.1.RC1.}
  - {when: {torch_npu: 2.1.0, torch: "!=2.1.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.3.1, torch: "!=2.3.1"}, <<: *same_torch}
  - {when: {torch_npu: 2.4.0, torch: "!=2.4.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.5.1, torch: "!=2.5.1"}, <<: *same_torch}
  - {when: {torch_npu: 2.6.0, torch: "!=2.6.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.7.1, torch: "!=2.7.1"}, <<: *same_torch}
  - {when: {torch_npu: 2.8.0, torch: "!=2.8.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.9.0, torch: "!=2.9.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.10.0, torch: "!=2.10.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.11.0, torch: "!=2.11.0"}, <<: *same_torch}
  - {when: {torch_npu: 2.12.0, torch: "!=2.12.0"}, <<: *same_torch}

  # MindFormers and MindSpore. With another CANN, MindSpore only warns, so such a cell is unverified, not rejected.
  - {when: {mindspore: ==2.11.0, cann: ==9.2.0}, <<: *released_together}
  - {when: {mindspore: ==2.10.0, cann: ==9.1.0}, <<: *released_together}
  - {when: {mindspore: ==2.9.0, cann: ==9.0.0}, <<: *released_together}
  - {when: {mindspore: ==2.7.2, cann: ==8.5.0}, <<: *released_together}
  - {when: {mindspore: ==2.7.1, cann: ==8.3.RC1}, <<: *released_together}
  - {when: {mindspore: ==2.7.0, cann: ==8.2.RC1}, <<: *released_together}
  - {when: {mindspore: ==2.6.0rc1, cann: ==8.1.RC1}, <<: *released_together}
  - {when: {mindspore: ==2.4.10, cann: ==8.0.0}, <<: *released_together}
  - {when: {mindspore: ==2.4.0, cann: ==8.0.RC3}, <<: *released_together}
  - {when: {mindformers: "!=2.1.0,!=2.0.0,!=1.9.0,!=1.8.0,!=1.7.0,!=1.6.0,!=1.5.0,!=1.3.2,!=1.3.0"},
     verdict: unverified, source: *mindformers, reason: This MindFormers is not in the table.}
  - {when: {mindformers: 2.1.0, mindspore: "!=2.11"}, <<: *other_mindspore, reason: MindFormers 2.1.0 needs MindSpore 2.11.}
  - {when: {mindformers: 2.0.0, mindspore: "!=2.10"}, <<: *other_mindspore, reason: MindFormers 2.0.0 needs MindSpore 2.10.}
  - {when: {mindformers: 1.9.0, mindspore: "!=2.9"}, <<: *other_mindspore, reason: MindFormers 1.9.0 needs MindSpore 2.9.}
  - {when: {mindformers: 1.8.0, mindspore: ["<2.7.2", ">2.7"]}, <<: *other_mindspore, reason: MindFormers 1.8.0 needs MindSpore ~=2.7.2.}
  - {when: {mindformers: 1.8.0, mindspore: "!=2.7.2"}, verdict: unverified, source: *mindformers,
     reason: MindFormers 1.8.0 was released with MindSpore 2.7.2.}
  - {when: {mindformers: 1.7.0, mindspore: ["<2.7.1", ">2.7"]}, <<: *other_mindspore, reason: MindFormers 1.7.0 needs MindSpore ~=2.7.1.}
  - {when: {mindformers: 1.7.0, mindspore: "!=2.7.1"}, verdict: unverified, source: *mindformers,
     reason: MindFormers 1.7.0 was released with MindSpore 2.7.1.}
  - {when: {mindformers: 1.6.0, mindspore: "!=2.7.0"}, verdict: unverified, source: *mindformers,
     reason: MindFormers 1.6.0 was released with MindSpore 2.7.0.}
  - {when: {mindformers: 1.5.0, mindspore: "!=2.6.0rc1"}, verdict: unverified, source: *mindformers,
     reason: MindFormers 1.5.0 was released with MindSpore 2.6.0rc1.}
  - {when: {mindformers: 1.3.2, mindspore: "!=2.4.10"}, verdict: unverified, source: *mindformers,
     reason: MindFormers 1.3.2 was released with MindSpore 2.4.10.}
  - {when: {mindformers: 1.3.0, mindspore: "!=2.4.0"}, verdict: unverified, source: *mindformers,
     reason: MindFormers 1.3.0 was released with MindSpore 2.4.0.}
  - {when: {mindformers: [1.6.0, 1.7.0]}, source: *mindformers, reason: This MindFormers is at its end of life.}
  - {when: {mindformers: [1.5.0, 2.1.0]}, source: the public package index,
     reason: This release or its MindSpore was not on the public index; you may need a source of your own.}

defaults:
  sources: {vendor: "https://download.pytorch.org/whl/cpu"}
  prefer_builds: [cpu]
  refuse_builds: ["cu*", "rocm*"]
  # NNAL's script is left out. It asks the installed torch for its C++ ABI, and the foundation has no torch yet.
  activate_if_present: [/usr/local/Ascend/ascend-toolkit/set_env.sh]
  build_env: {TORCH_DEVICE_BACKEND_AUTOLOAD: 0}
  # CANN 8 and MindSpore were built for numpy 1.
  packages: [numpy<2]

# Only tags that are known to be published are listed. For another release, set `base`.
recipes:
  - name: image
    when: {cann: [==8.1.RC1, ==8.2.RC1, ==8.2.RC2, ==8.3.RC1, ==8.3.RC2, ==8.5.0, ==8.5.1, ==8.5.2, ==9.0.0, ==9.0.1],
           chip: [910b, a3, 310p]}
    <<: &image
      base: "quay.io/ascend/cann:{{ cann.lower }}-{{ chip }}-ubuntu22.04-py3.11"
      # CANN's own Python modules need these, and the 8.5.0 images have none of them.
      packages: [attrs, cffi, cython, decorator, absl-py, pathlib2, protobuf, psutil, pyyaml, requests, scipy, sympy]
  - {<<: *image, name: image, when: {cann: ">=8.2.RC1,<=9.0.1", chip: 910}}
  - {<<: *image, name: image, when: {cann: [==9.0.0, ==9.0.1], chip: 950}}
  - {<<: *image, name: image, when: {cann: ==9.1.0, chip: 910b}, base: "quay.io/ascend/cann:9.1.0-910b-ubuntu22.04-py3.12"}

# The driver that was released with each CANN. It is not a minimum, and another driver gives only a warning.
overrides:
  - {when: {cann: 9.2.0}, paired_driver: 26.2.RC1}
  - {when: {cann: 9.1.0}, paired_driver: 26.1.0}
  - {when: {cann: 9.0.0}, paired_driver: 26.0.0}
  - {when: {cann: 8.5.0}, paired_driver: 25.5.0}
  - {when: {cann: 8.3.RC1}, paired_driver: 25.3.RC1}
  - {when: {cann: 8.2.RC1}, paired_driver: 25.2.0}
  - {when: {cann: 8.1.RC1}, paired_driver: 25.0.RC1}
  - {when: {cann: 8.0.0}, paired_driver: 24.1.0}
  - {when: {cann: 8.0.RC3}, paired_driver: 24.1.RC3}

run:
  runtimes: [ascend]
  select: ASCEND_VISIBLE_DEVICES
  card_node: /dev/davinci
  shm_size: 1g
  exclusive: true
  without_runtime:
    nodes: &nodes [/dev/davinci_manager, /dev/devmm_svm, /dev/hisi_hdc]
    mounts: &driver
      [/usr/local/dcmi, /usr/local/bin/npu-smi, /usr/local/sbin/npu-smi, /usr/local/Ascend/driver/lib64,
       /usr/local/Ascend/driver/version.info, /usr/local/Ascend/driver/tools/hccn_tool, /etc/ascend_install.info]
  runners:
    # No RuntimeClass is needed, because the vendor's installer makes its runtime the default.
    kubernetes:
      resource: huawei.com/Ascend910
      resource_by_model: {310p: huawei.com/Ascend310P, 950: huawei.com/npu}
    # `visible` is not set. A container numbers its cards from 0, so a host's number in ASCEND_RT_VISIBLE_DEVICES fails.
    apptainer: {card_nodes: [/dev/davinci], devices: *nodes, mounts: *driver}
    # As in the Slurm guide of Ascend/MindIE-Motor.
    slurm: {gres: npu}
  reader:
    run: [npu-smi info, cat /usr/local/Ascend/driver/version.info]
    # npu-smi's header has its own version first, then the driver's.
    driver: ['^\| npu-smi .*Version: *(\S+)', '^Version=(\S+)']
    # A card's first row ends in its health. The process table has a number there.
    devices: ['^\| *\d+ +(?:\| *)?([\w-]+) *\| *(?:OK|Warning|Alarm|Critical|UNKNOWN) *\|']
    # A pattern must match the whole name. A plain 910B is the first generation, and a plain Ascend910 is an A3.
    models:
      '910B\d\w*(-\d+)?': 910b
      '910(A|B|ProA|ProB|PremiumA)': 910
      'Ascend910(_93\w+)?': a3
      '310P\w*': 310p
      'Ascend950\w*': 950

toolchain:
  axis: cann
  version:
    - run: cat "$ASCEND_HOME_PATH/$(uname -m)-linux/ascend_toolkit_install.info"
      pattern: '^version=(\S+)'
    - run: cat /usr/local/Ascend/cann*/*-linux/ascend_toolkit_install.info /usr/local/Ascend/ascend-toolkit/latest/*-linux/ascend_toolkit_install.info
      pattern: '^version=(\S+)'
    - run: cat "${ASCEND_HOME_PATH:-/usr/local/Ascend/ascend-toolkit/latest}/version.cfg"
      pattern: '^toolkit_running_version=\[[^:\]]*:([^\]]+)\]'

# No figure for the precision of float32 matmul on these cards was found, so the tolerance is loose.
frameworks:
  - {probe: torch, axes: [torch, torch_npu], device: npu, imports: [torch_npu], backend: hccl, tolerance: 0.005}
  - {probe: mindspore, axes: [mindspore, mindformers], device: Ascend, tolerance: 0.005}

errors:
  - pattern: 'libhccl\.so: cannot open shared object file'
    cause: CANN is absent, or its environment was not loaded.
    remedy: Name CANN's set_env.sh in `activate`, and extend LD_LIBRARY_PATH instead of replacing it.
  - pattern: 'libascend_hal\.so: cannot open shared object file'
    status: not-run
    cause: The host's driver libraries are not in the container.
    remedy: Use the ascend runtime, or check that the host has /usr/local/Ascend/driver/lib64.
  - pattern: 'because the device is used|dcmi mod\w+ initialized? failed\. ret is -8005'
    status: not-run
    cause: The card is busy; another container holds it.
    remedy: Stop that container, or choose a free card with --devices.
  - pattern: 'libatb\.so: cannot open shared object file'
    cause: NNAL's environment was not loaded.
    remedy: Keep the base's entrypoint, which sources nnal/atb/set_env.sh.
  - pattern: 'ACL_PRECISION_MODE.*500001|`np\.float_` was removed|compiled using NumPy 1\.x|Numpy is not available'
    cause: The image most likely has numpy 2, and CANN 8 and MindSpore need numpy 1.
    remedy: Pin "numpy<2".
  - pattern: 'Parse dynamic kernel config fail|error code is 561103|does not has any binary'
    cause: The operator package is missing, or is for another chip.
    remedy: Set the chip axis to this card's.
  - pattern: 'Set visible device failed, invalid device'
    cause: ASCEND_RT_VISIBLE_DEVICES holds a host's id, and cards are numbered from 0 in a container.
    remedy: Unset it, and choose cards with --devices.
  - pattern: "No module named 'tbe(\\.common)?'"
    cause: CANN's Python packages are out of reach.
    remedy: Extend PYTHONPATH instead of replacing it.
  - pattern: 'cannot allocate memory in static TLS block'
    cause: On aarch64, a library was loaded too late.
    remedy: Put the library that the message names in LD_PRELOAD.
  - pattern: 'EI0006|Getting socket times out'
    cause: A rank is late or dead.
    remedy: Read that rank's log, or raise HCCL_CONNECT_TIMEOUT.
  - pattern: 'EJ0001|Failed to initialize the HCCP process'
    status: not-run
    cause: The card is busy; an earlier job still runs on it.
    remedy: End that job, and wait 10 seconds.
  - pattern: 'E30006|Failed to verify the OPP'
    cause: The card rejects the operator package.
    remedy: Check the host's driver against this CANN.
  - pattern: 'Two accelerators cannot be used at the same time'
    cause: torch is a CUDA build.
    remedy: Take torch from PyTorch's CPU index.
  - pattern: 'Unsupported device target Ascend'
    cause: MindSpore could not load CANN, and would have run on the CPU.
    remedy: Read the log for the missing library; use a CANN base, and keep its entrypoint.
  - pattern: 'npu-smi: (command )?not found'
    status: not-run
    cause: The container was given no card and no driver tools.
    remedy: Check the host's driver, the ascend runtime and --devices.
  - pattern: 'Failed to load the backend extension: torch_npu'
    wrapper: true
    cause: torch_npu could not load; this message only wraps an earlier error.
    remedy: Read the first exception in the log.
