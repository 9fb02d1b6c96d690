# Moore Threads MUSA. Every name, version and address here was read in a public source; none was run on a card.
format: 1
name: musa
starter: musa
axes:
  sdk: {}
  torch: {package: torch}
  torch_musa: {package: torch_musa}
  gpu: {values: [S80, S90, S3000, S4000, S5000], default: S5000, device: true}
packages: {torch: vendor, torch_musa: vendor, torchvision: vendor, torchaudio: vendor, triton: vendor}
forbid: ["nvidia-*", "cuda-*"]

x-sources:
  - &tags MooreThreads/torch_musa, release tags and README
  - &vllm MooreThreads/vllm-musa, its Dockerfile and supported stack
  - &flagos flagos-ai/build-infra, configs.yaml
  - &tutorial the Chinese torch_musa tutorial
  - &notes docs.mthreads.com, MUSA SDK 5.2.0 install guide and release note

rules:
  # Combinations that have been seen to work.
  - {when: {torch_musa: 1.3.0, torch: 2.2.0, sdk: 3.1}, verdict: supported, source: *tags,
     reason: The vendor released torch_musa 1.3.0 for torch 2.2.0 and SDK 3.1.0.}
  - {when: {torch_musa: [2.1.0, 2.1.1, 2.5.0], torch: 2.5.0, sdk: 4.2}, verdict: supported, source: *tags,
     reason: The vendor released these torch_musa versions for torch 2.5.0 and SDK 4.2.0.}
  - {when: {torch_musa: ==2.7.0, torch: 2.7.1, sdk: 4.3.5}, verdict: supported,
     reason: torch_musa 2.7.0 with torch 2.7.1 is in use on SDK 4.3.5., source: MooreThreads/torch_musa issue 137}
  - {when: {torch_musa: ==2.7.1, torch: 2.7.1, sdk: 4.3.4}, verdict: supported,
     reason: The pair is the vendor's; one user reports it on SDK 4.3.4., source: MooreThreads/torch_musa issue 135}
  - {when: {torch_musa: 2.7.1.post1, torch: 2.7.1, sdk: 4.3.8}, verdict: supported,
     reason: torch_musa 2.7.1.post1 with torch 2.7.1 is documented on SDK 4.3.8., source: ms-swift's MUSA guide}
  - {when: {torch_musa: 2.9.0, torch: 2.9.0, sdk: [4.3.5, 4.3.6]}, verdict: supported, source: *flagos,
     reason: Vendor builds pair torch_musa 2.9.0 with torch 2.9.0 on SDK 4.3.5 and 4.3.6.}
  - {when: {torch_musa: ==2.9.1, torch: 2.9.1, sdk: [5.1.0, 5.2.0]}, verdict: supported, source: *flagos,
     reason: Vendor builds pair torch_musa 2.9.1 with torch 2.9.1 on SDK 5.1.0 and 5.2.0.}
  - {when: {torch_musa: 2.9.1.post1, torch: 2.9.1, sdk: 5.2.0}, verdict: supported, source: *vllm,
     reason: The vendor's vLLM port used torch and torch_musa 2.9.1.post1 on SDK 5.2.0.}
  - {when: {torch_musa: [==2.11, 2.11.0.post1, 2.11.0.post2], torch: 2.11.0, sdk: 5.2.0}, verdict: supported,
     reason: The vendor builds torch and torch_musa 2.11.0.post1 and post2 for SDK 5.2.0., source: *vllm}
  - {when: {torch_musa: 2.11.0.post1, torch: 2.11.0, sdk: 5.1.0}, verdict: supported, source: *tutorial,
     reason: torch_musa 2.11.0.post1 is stated to support SDK 5.1. No 5.1 build was found; the 5.2.0 one is used.}

  # The sources disagree about this pair.
  - when: {torch_musa: 2.9.0, torch: 2.7.1}
    verdict: unverified
    reason: >-
      A tutorial gives torch_musa 2.9.0 with torch 2.7.1 (SDK 4.3.2 or later), while every vendor build that was found
      pairs torch_musa 2.9.0 with torch 2.9.0. The cell builds, and the checks decide.
    source: the Chinese torch_musa tutorial, against flagos-ai/build-infra and the vendor's images

  # Combinations that cannot work.
  - {when: {torch_musa: 1.3, torch: "!=2.2"}, verdict: rejected, source: *tags, reason: torch_musa 1.3 needs torch 2.2.}
  - {when: {torch_musa: [2.1, 2.5], torch: "!=2.5"}, verdict: rejected, source: *tags,
     reason: torch_musa 2.1 and 2.5 need torch 2.5.}
  - {when: {torch_musa: 2.7, torch: "!=2.7"}, verdict: rejected, source: *tags, reason: torch_musa 2.7 needs torch 2.7.}
  - {when: {torch_musa: 2.9.0, torch: "!=2.9,!=2.7.1"}, verdict: rejected, source: *tags,
     reason: "torch_musa 2.9.0 needs torch 2.9: since 2.5.0, its major and minor version are torch's."}
  - {when: {torch_musa: "2.9,!=2.9.0", torch: "!=2.9"}, verdict: rejected, source: *tags,
     reason: torch_musa 2.9.1 needs torch 2.9.}
  - {when: {torch_musa: 2.11, torch: "!=2.11"}, verdict: rejected, source: *tags,
     reason: "torch_musa 2.11 needs torch 2.11: since 2.5.0, its major and minor version are torch's."}
  - {when: {torch_musa: 2.11, sdk: "<5.1"}, verdict: rejected, reason: torch_musa 2.11 needs SDK 5.1 or later.,
     source: the Chinese torch_musa tutorial; the vendor's builds are for 5.2.0}
  - {when: {torch_musa: 2.9, sdk: "<4.3.2"}, verdict: rejected, source: *tutorial,
     reason: torch_musa 2.9 needs SDK 4.3.2 or later.}
  - {when: {gpu: [S80, S3000], sdk: 5.2}, verdict: rejected, source: *notes,
     reason: SDK 5.2.0's maths libraries are built for mp_22 and mp_31 only; the S80 and S3000 are mp_21.}
  - {when: {gpu: [S80, S3000], torch_musa: ">=2.7"}, verdict: unverified, source: MooreThreads/torch_musa issue 149,
     reason: "No current wheel or image was found for the S80 or S3000, and they have no MCCL."}
  - {when: {gpu: [S90, S4000], sdk: 5.2}, verdict: unverified, source: *notes,
     reason: "SDK 5.2.0's release note lists only the S5000, and the x86-64 wheel for mp_22 was not found."}

  # Known issues.
  - when: {torch_musa: 2.11.0.post1}
    reason: >-
      Reference counting may take the GIL and lower kernel launch throughput, more so with DataLoader workers
      (num_workers > 1) and pinned memory (pin_memory=True). Measure it with `envbuild accept`.
    source: *tutorial
  - when: {torch_musa: 2.11.0.post1}
    reason: torch.mm and bmm with out_dtype give wrong values in silence; torch.accelerator's memory calls are broken.
    source: torchada 0.1.103
  - when: {sdk: 5.1, torch_musa: ">=2.9.1"}
    reason: >-
      Wheels built for 5.2.0 import on SDK 5.1 only with a libmupti.so.1 link and OpenBLAS under libmusolver. The
      stack's recipes add both; a base of your own needs them too.
    source: *vllm
  - {when: {gpu: S4000, torch_musa: 2.11.0.post1}, source: MooreThreads/torch_musa issue 162,
     reason: One user measured wrong half-precision flash attention gradients when head_dim is no multiple of 8.}

defaults:
  sources: {vendor: "https://dl.mthreads.com/repo/api/pypi/pypi/simple"}
  # With numpy 2, a matmul still runs while tensor.numpy() fails.
  packages: [numpy<2]
  refuse_builds: ["musa*", "cu*", "rocm*"]
  build_env: {TORCH_DEVICE_BACKEND_AUTOLOAD: 0}
  env:
    MUSA_HOME: /usr/local/musa
    PATH: "/usr/local/musa/bin:${PATH}"
    # /envbuild/lib is where the mkl wheel puts the libraries that torch links.
    LD_LIBRARY_PATH: "/usr/local/musa/lib:/usr/local/musa/mudnn/lib:/envbuild/lib:${LD_LIBRARY_PATH}"

x-recipes:
  - &common
    python: 3.10
    # The vendor's torch links MKL under its .so.2 names, and does not declare it.
    packages: [mkl==2024.0.0]
  - &repository
    repos:
      - name: sdk_apt
        url: https://dl.mthreads.com/repo/repository/ubuntu2204
        suite: jammy
        components: [main]
        key: pool/jammy/amd64/musa-repo-jammy_1.0.0.11-1_all.deb
  - &shim_5_1
    - cd /usr/local/musa/lib && if [ -e libmupti.so.1.2 ] && [ ! -e libmupti.so.1 ]; then ln -s libmupti.so.1.2 libmupti.so.1; fi
    - cd /usr/local/musa/lib && if [ -e libmusolver.so ]; then patchelf --add-needed libopenblas.so.0 "$(readlink -f libmusolver.so)"; fi
  - &archives
    <<: *common
    name: archives
    base: ubuntu:22.04
    sources: {sdk: "./sdk/{{ sdk }}"}
    system: [g++, python3-venv, libpython3.10, libnuma1, libopenmpi3, libomp5, libgfortran5]
    archives:
      - {from: sdk, file: "musa_toolkits_*{{ sdk.full }}.tar.gz", install: cd musa_toolkits_install && bash install.sh}
      - {from: sdk, file: "mudnn*.tar.gz", install: cd mudnn && bash install_mudnn.sh -i}
      - {from: sdk, file: "mccl*.tar.gz", install: cd mccl && bash install.sh}

# The first recipe that matches is the default. A matrix chooses another with `sdk_from`.
recipes:
  # Only the devel image has mcc, and the mupti that the wheels link. It has no Python.
  - <<: *common
    name: image
    when: {sdk: 5.2.0, gpu: S5000}
    base: registry.mthreads.com/mcconline/musa_sdk:5.2.0-devel-ubuntu22.04-s5000
    apt: *repository
    system: [libmudnn3-musa-5-2=3.4.0*, mccl-s5000=2.4.0*,
             g++, python3-venv, libpython3.10, libnuma1, libopenmpi3, libomp5, libgfortran5]
  - <<: *common
    name: apt
    when: {sdk: 5.2.0, gpu: [S4000, S5000]}
    base: ubuntu:22.04
    apt: *repository
    system: [musa-toolkit-5-2, mtcc-5-2=5.2.0*, musa-mupti-5-2=1.3.0*, libmudnn3-musa-5-2=3.4.0*,
             "mccl-{{ gpu.lower }}=2.4.0*",
             g++, python3-venv, libpython3.10, libnuma1, libopenmpi3, libomp5, libgfortran5]
  - <<: *common
    name: apt
    when: {sdk: 5.1.0, gpu: [S4000, S5000]}
    base: ubuntu:22.04
    apt: *repository
    system: [musa-toolkit-5-1, mtcc-5-1, musa-mupti-5-1, libmudnn3-musa-5=3.3.0*, "mccl-{{ gpu.lower }}=2.3.0*",
             libopenblas0, patchelf, g++, python3-venv, libpython3.10, libnuma1, libopenmpi3, libomp5, libgfortran5]
    post_install: *shim_5_1
  - <<: *archives
    when: {sdk: 5.1}
    system: [libopenblas0, patchelf, g++, python3-venv, libpython3.10, libnuma1, libopenmpi3, libomp5, libgfortran5]
    post_install: *shim_5_1
  - *archives

overrides:
  # The vendor writes a build's label as musa5.2.0 or as musa.5.2.0, and an architecture may follow it.
  - when: {sdk: "*"}
    prefer_builds: ["musa{{ sdk.full }}", "musa.{{ sdk.full }}", "musa{{ sdk }}.*", "musa.{{ sdk }}.*", "musa{{ sdk.full }}mp*", musa]
  - when: {sdk: 5.1}
    prefer_builds: ["musa5.1*", "musa.5.1*", musa5.2.0, musa]
  - when: {sdk: 5.2, gpu: [S90, S4000]}
    prefer_builds: ["musa5.2*mp22", musa5.2.0, musa]
  - when: {sdk: 5.2, gpu: S5000}
    prefer_builds: ["musa{{ sdk.full }}", "musa.{{ sdk.full }}", "musa5.2.?", "musa5.2*mp31", musa]
  # torch and torchvision must carry the same post release as torch_musa.
  - when: {torch_musa: 2.11.0.post1}
    constraints: [torch<2.11.0.post2, "torchvision>=0.26,<0.26.0.post2", torchaudio==2.11.*]
    draft_pins: {torch: 2.11.0.post1+musa5.2.0, torch_musa: 2.11.0.post1+musa5.2.0}
  - when: {torch_musa: 2.11.0.post2}
    constraints: [torch<2.11.0.post3, torchvision==0.26.*, torchaudio==2.11.*]
    draft_pins: {torch: 2.11.0.post2+musa5.2.0, torch_musa: 2.11.0.post2+musa5.2.0}
  - when: {torch_musa: 2.9.1}
    constraints: [torchvision==0.24.1.*, torchaudio==2.9.1.*]
  - when: {torch_musa: 2.9.0, torch: 2.9.0, sdk: 4.3.6}
    draft_pins: {torch: 2.9.0+musa.4.3.6}

run:
  runtimes: [mt, mthreads]
  select: MTHREADS_VISIBLE_DEVICES
  env: {MTHREADS_DRIVER_CAPABILITIES: "compute,utility"}
  shm_size: 16g
  runners:
    kubernetes: {resource: mthreads.com/gpu, runtime_class: mthreads}
    podman: {cdi_kind: mthreads.com/gpu}
    # The nodes and the tool are as in FlagOS's guide to running with no toolkit; the vendor's own guide writes
    # /dev/mtgpu0. The libraries are those that the runtime is known to add. Its full list is not public.
    apptainer:
      card_nodes: [/dev/mtgpu., /dev/mtgpu]
      devices: [/dev/dri]
      mounts: [/usr/bin/mthreads-gmi, /usr/local/bin/mthreads-gmi, "/usr/lib/x86_64-linux-gnu/libmusa.so*",
               "/usr/lib/x86_64-linux-gnu/libmtml.so*", "/usr/lib/x86_64-linux-gnu/libsrv_um_MUSA.so*",
               /usr/lib/x86_64-linux-gnu/musa]
      visible: MUSA_VISIBLE_DEVICES
    # The vendor names no gres, so this is Slurm's own name for any GPU.
    slurm: {gres: gpu}
  reader:
    run: [mthreads-gmi -q --json, mthreads-gmi]
    driver: ['Driver Version"?\s*:\s*"?(\d[^\s"]*)']
    devices:
      - 'Product Name"?\s*:\s*"?([^"\n]+)'
      - '^\d+\s+([^|\n]*?)\s*\|\s*[0-9a-fA-F]+:[0-9a-fA-F]{2}:'
    no_devices: '(?i)Attached GPUs"?\s*:\s*"?0\b|no (gpu|device)s? (was |were )?found'
    models: {".*S80": S80, ".*S90": S90, ".*S3000": S3000, ".*S4000": S4000, ".*S5000": S5000}

toolchain:
  axis: sdk
  run: mcc --version
  # The first line is clang's own version, and SDK 3.1.0's mcc prints no other.
  expect: '^mcc version \S+|^clang version \S+(?![\s\S]*^mcc version)'
  version:
    - {run: cat /usr/local/musa/version.json, pattern: &toolkits '"?musa_toolkits"?\s*:\s*\{[^}]*?"version"\s*:\s*"([^"]+)"'}
    - {run: musa_version_query, pattern: *toolkits}
    - {run: mcc --version, pattern: '^mcc version (\S+)'}

kernel:
  file: x.mu
  build: mcc x.mu -lmusart -L/usr/local/musa/lib -o kernel
  source: |
    #include <musa_runtime.h>
    #include <cstdio>
    #include <cstdlib>
    __global__ void odd(int *out) { out[blockIdx.x] = 2 * blockIdx.x + 1; }
    int main(int, char **argv) {
      int n = atoi(argv[1]), *device = nullptr, *host = (int *)calloc(n, sizeof(int));
      musaMalloc(&device, n * sizeof(int));
      odd<<<n, 1>>>(device);
      musaMemcpy(host, device, n * sizeof(int), musaMemcpyDeviceToHost);
      musaError_t error = musaGetLastError();
      if (error != musaSuccess) { fprintf(stderr, "%s\n", musaGetErrorString(error)); return 1; }
      long sum = 0;
      for (int i = 0; i < n; i++) sum += host[i];
      printf("sum=%ld\n", sum);
    }

frameworks:
  - {probe: torch, axes: [torch, torch_musa], always: true, device: musa, imports: [torch_musa], backend: mccl,
     tf32_switches: [mudnn]}

errors:
  - pattern: 'undefined symbol: musaLaunchKernelExC|MUSA runtime version mismatch'
    cause: The SDK is older than this torch_musa needs (4.3.2 for 2.9.0).
    remedy: Use SDK 4.3.2 or later.
  - pattern: 'libmusa_\w+\.so[.\d]*: undefined symbol: _ZN?K?\d(at|c10|torch)'
    cause: torch is a stock or mismatched build; torch_musa needs the vendor's patched torch.
    remedy: Take torch and torch_musa from the vendor source, as a pair.
  - pattern: 'torch version must not be less than'
    cause: torch is older than the version that this torch_musa was built for.
    remedy: Give torch the same major and minor version as torch_musa.
  - pattern: 'No matching distribution found for torch\S*musa'
    cause: The wheel was looked for on a public index, or for a Python that the vendor does not build for.
    remedy: Use the vendor source and Python 3.10.
  - pattern: 'libmccl\.so[.\d]*: cannot open shared object file'
    cause: MCCL is absent; torch_musa needs it even for one card.
    remedy: Install MCCL. The S80 and S3000 have none, and need a torch_musa built with USE_MCCL=0.
  - pattern: 'libmupti\.so[.\d]*.*(cannot open|not found)'
    cause: The wheel was built for another SDK, or the base is a runtime image with no mupti.
    remedy: Match the SDK and start from a devel image. On SDK 5.1, link libmupti.so.1 to libmupti.so.1.2.
  - pattern: 'undefined symbol: zgeqr2_'
    cause: SDK 5.1's libmusolver needs OpenBLAS under a wheel built for 5.2.0.
    remedy: Use the stack's 5.1 recipe, or add libopenblas.so.0 to libmusolver with patchelf.
  - pattern: 'libmusa\.so\.4\.\d+: cannot open shared object file'
    cause: The wheel is newer than the SDK and the host's driver.
    remedy: Upgrade the SDK and the driver, or use a wheel built for them.
  - pattern: 'libmusa\.so\.4: cannot open shared object file'
    cause: The driver's library is not there under this name. It has been reported under torch.compile on SDK 4.3.5.
    remedy: Check that the runtime mounts libmusa.so.4. No fix is known for torch.compile.
  - pattern: '(libsrv_um_MUSA\.so|libmusa\.so\.1): (cannot open shared object file|file too short)'
    status: not-run
    cause: The host's driver was not put into the container.
    remedy: Register the runtime (`sudo /usr/bin/musa/docker setup /usr/bin/musa`), and check --devices.
  - pattern: 'libmudnn\S*.*(cannot open|not found)'
    cause: muDNN is a separate install, or is off the loader's path.
    remedy: Install muDNN, and extend LD_LIBRARY_PATH instead of replacing it.
  - pattern: 'libmkl_\w+\.so[.\d]*: cannot open shared object file'
    cause: The vendor's torch links MKL, and does not declare it.
    remedy: Add mkl==2024.0.0 to packages.
  - pattern: 'libmusart\.so[.\d]*: cannot open shared object file'
    cause: The wheel was built for another major version of the SDK, or the SDK is off the loader's path.
    remedy: Match the SDK to the wheel, and extend LD_LIBRARY_PATH instead of replacing it.
  - pattern: 'undefined symbol: PVRSRV\w+|unsupported display driver / musa driver combination'
    cause: The image's SDK does not fit the host's driver.
    remedy: Use an SDK that fits this driver, or change the host's driver.
  - pattern: 'The driver on your system is too old'
    cause: The host's driver is too old for this SDK.
    remedy: Upgrade the driver, or use an older SDK.
  - pattern: 'no (CUDA|MUSA)-capable device is detected|No MUSA GPUs are available'
    status: not-run
    cause: The container has no usable card.
    remedy: Check the runtime, --devices, the render group for a user other than root, and Resizable BAR.
  - pattern: 'Error 801: operation not supported'
    cause: The host's IOMMU is off.
    remedy: Turn it on for an S4000. It must stay off for an S5000.
  - pattern: 'invalid device function|MUDNN failed in: Run'
    cause: A library was not built for this card's architecture.
    remedy: Set the gpu axis, and use the SDK and wheels for that card.
  - pattern: 'compiled using NumPy 1\.x|_ARRAY_API not found|Numpy is not available'
    cause: The vendor's torch was built for numpy 1, and the image has numpy 2.
    remedy: Pin "numpy<2".
  - pattern: 'libcudart\.so[.\d]*: cannot open shared object file'
    cause: A package built for CUDA got in, most often torchaudio.
    remedy: Take it from the vendor source.
  - pattern: 'Invalid cross-device link'
    cause: The driver's libraries were mounted into a build.
    remedy: Build with BuildKit, and set MTHREADS_VISIBLE_DEVICES only when a container starts.
  - pattern: '"?mthreads-gmi"?: (executable file |command )?not found'
    status: not-run
    cause: The runtime gave the container no card and no driver tools.
    remedy: Check that the host has a card and its driver, and register the runtime with `/usr/bin/musa/docker setup`.
  - pattern: 'mthreads-gmi printed nothing'
    cause: mthreads-gmi in the container is an empty placeholder, so the runtime's injection failed.
    remedy: Repair or reinstall mt-container-toolkit on the host.
  - pattern: 'fork/exec \S+: no such file or directory'
    status: not-run
    cause: The runtime is registered, and its program is gone.
    remedy: Reinstall mt-container-toolkit.
  - pattern: 'cannot find -lmusart'
    cause: The linker has no path to the SDK.
    remedy: Pass -L/usr/local/musa/lib.
  - pattern: 'mcc: (command )?not found'
    cause: The image has no mcc; only the devel images and the whole toolkit have it.
    remedy: Start from a devel image, or let the stack install the SDK.
  - pattern: "No module named 'torch(_musa)?'"
    cause: The image has no torch or no torch_musa.
    remedy: Add the torch and torch_musa axes, or set `python` to the interpreter that has them.
  - pattern: 'Failed to load the backend extension: torch_musa|running Python from a different directory'
    wrapper: true
    cause: torch_musa could not load; this message only wraps an earlier error.
    remedy: Read the first exception in the log. Check that LD_LIBRARY_PATH was extended, not replaced.
