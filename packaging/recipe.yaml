# The conda package, for CPUs: `./run package` builds it with rattler-build.
schema_version: 1

package:
  name: sinew
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  skip: not linux
  script:
    # Outside the sources, which are copied afresh, so that a build with the same pins goes on.
    - tree=../tree-$(sha256sum environment.yml | cut -c1-12)
    - >-
      cmake -S . -B "$tree" -G Ninja -DSINEW_BUILD_TESTS=OFF -DCMAKE_LINKER_TYPE=MOLD
      -DCMAKE_C_COMPILER="$PREFIX/bin/clang" -DCMAKE_CXX_COMPILER="$PREFIX/bin/clang++"
      -DCMAKE_PREFIX_PATH="$PREFIX"
    - cmake --build "$tree" --parallel "$CPU_COUNT" --target sinew_installable
    - cmake --install "$tree" --prefix "$PREFIX"

requirements:
  # The pins of environment.yml, which a test holds these to. The compiler is among them, as it is
  # there, so that the package is the very build that the tests run on.
  host:
    - clangxx 23.1.3.*
    - libstdcxx-devel_${{ target_platform }} 16.2.0.*
    - cmake 4.4.4.*
    - ninja 1.13.2.*
    - mold 2.40.4.*
    - pkg-config 0.29.2.*
    - libtorch 2.14.1.* cpu*
    - onednn 3.13.4.* omp*
    - llvm-openmp 23.1.3.*
    - libhwy 1.4.0.*
    - libarrow 25.0.0.* *cpu
    - libparquet 25.0.0.*
    - ffmpeg 9.0.2.* gpl*
    - libjpeg-turbo 3.2.0.*
    - libpng 1.6.59.*
    - libcrc32c 1.1.2.*
    - zlib 1.3.2.*
    - libcurl 8.23.0.*
    - aws-sdk-cpp 1.11.833.*
    - openssl 3.6.5.*
    - xxhash 0.8.3.*
    - libboost-headers 1.90.0.*
    - msgpack-cxx 7.0.0.*
    - libmujoco 3.3.2.*
    - mesalib 26.2.3.*
    - libegl-devel 1.7.0.*
    - libgl-devel 1.7.0.*
    - pugixml 1.15.*
    - libzip 1.12.1.*
    - fmt 12.1.0.*
    - nlohmann_json 3.12.0.*
    - yaml-cpp 0.8.0.*
    - libsentencepiece 0.2.1.*
    - pcre2 10.47.*
    # Unpinned, so that the package asks for whichever of these it was built with.
    - aws-c-common
    - aws-crt-cpp
    - sysroot_${{ target_platform }}
  # Beside what the libraries above ask for themselves.
  run:
    - ca-certificates
    - libgcc
    - libstdcxx >=16.2.0
    - libtorch * cpu*
    - onednn * omp*
  ignore_run_exports:
    from_package: [libgl-devel, msgpack-cxx, xxhash]

tests:
  - package_contents:
      bin: [sinew, sinew-sync]
      include: [sinew/sinew.h]
      files: [lib/libsinew.so.1, lib/cmake/sinew/sinew-config.cmake]
  - script:
      - sinew --version
      - sinew record --env.type=tabletop --dataset.root=recorded --dataset.num_episodes=1

about:
  summary: Trains, evaluates and serves robot policies
  license: Apache-2.0
  license_file: LICENSE
