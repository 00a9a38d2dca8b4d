# On a host with an NVIDIA card, `./run` installs these in build/cuda-env, together with those of
# environment.yml but for libtorch and onednn. A package that both files name takes this pin.
name: sinew-cuda
channels:
  - conda-forge
dependencies:
  # nvcc accepts no later host compiler. It only reads the one .cu file.
  - gxx_impl_linux-64=15.2.0
  - libstdcxx-devel_linux-64=15.2.0
  # conda-forge's LibTorch with CUDA is older than the core needs, so it comes as a wheel.
  - python=3.12
  - uv=0.12.21
  - pip:
      - torch==2.11.0
      - nvidia-cuda-nvcc==13.0.88
      - nvidia-cuda-crt==13.0.88
      - nvidia-cuda-cccl==13.0.85
      - nvidia-nvvm==13.0.88
