# What builds and runs Sinew. `./run` installs it in build/env, and again whenever this list changes.
name: sinew
channels:
  - conda-forge
dependencies:
  # Toolchain
  - clangxx=23.1.3
  - libstdcxx-devel_linux-64=16.2.0
  - cmake=4.4.4
  - ninja=1.13.2
  - mold=2.40.4
  - pkg-config=0.29.2
  # Tensors and kernels, all on one OpenMP runtime
  - libtorch=2.14.1=cpu*
  - onednn=3.13.4=omp*
  - llvm-openmp=23.1.3
  - libhwy=1.4.0
  # Datasets
  - libarrow=25.0.0=*cpu
  - libparquet=25.0.0
  - ffmpeg=9.0.2=gpl*
  - libjpeg-turbo=3.2.0
  - libpng=1.6.59
  - libcrc32c=1.1.2
  - zlib=1.3.2
  # Downloads and hashes
  - libcurl=8.23.0
  - aws-sdk-cpp=1.11.833
  - openssl=3.6.5
  - xxhash=0.8.3
  # Serving
  - libboost-headers=1.90.0
  - msgpack-cxx=7.0.0
  # Simulation. Later MuJoCo versions change LIBERO's scores.
  - libmujoco=3.3.2
  - mesalib=26.2.3
  - libegl-devel=1.7.0
  - libgl-devel=1.7.0
  - pugixml=1.15
  - libzip=1.12.1
  # Text
  - fmt=12.1.0
  - nlohmann_json=3.12.0
  - yaml-cpp=0.8.0
  - libsentencepiece=0.2.1
  - pcre2=10.47
  # Tests
  - gtest=1.18.0
