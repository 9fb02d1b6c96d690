# Moore Threads MUSA. `envbuild check` says which cells can work, and why.
format: 1
name: musa
stack: musa

axes:
  sdk: [4.3.2, 5.1, 5.2]
  torch: [2.7.1, 2.11]
  torch_musa: [2.9.0, 2.11.0.post1]
  # The default card is the S5000. With this axis, only evidence from the named card counts:
  # gpu: [S4000, S5000]

# The pairing that the vendor's own builds of torch_musa 2.9.0 use.
include:
  - {sdk: 4.3.6, torch: 2.9.0, torch_musa: 2.9.0}

# SDK 5.2 starts from the vendor's devel image, and 5.1 comes from the vendor's apt repository.
# For 4.3, put the vendor's toolkit, muDNN and MCCL archives in sdk/4.3.2/ and sdk/4.3.6/ beside this file.

# packages:
#   - transformers==4.57.1
#   - {require: triton==3.2.0, from: vendor, deps: false}
