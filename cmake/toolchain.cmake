# Compiler settings and the dependencies that every folder shares, as the target sinew_common.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# The same objects make the program and the shared library.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# A program must be compiled as its precompiled header was, and that is shared with the libraries.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# LibTorch is found by its files: its own CMake package demands a CUDA toolkit and Protobuf that
# the core never uses. A `torch` wheel's folder works as a prefix too.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h REQUIRED)
find_library(TORCH_LIBRARY torch REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(C10_LIBRARY c10 REQUIRED)
include(${CMAKE_CURRENT_LIST_DIR}/torch_checks.cmake)
find_path(FMT_INCLUDE_DIR fmt/format.h REQUIRED)
find_library(FMT_LIBRARY fmt)
find_path(JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

add_library(sinew_common INTERFACE)
target_include_directories(sinew_common INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(sinew_common SYSTEM INTERFACE
  ${FMT_INCLUDE_DIR} ${JSON_INCLUDE_DIR}
  ${TORCH_INCLUDE_DIR} ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_compile_options(sinew_common INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
# A wheel's libraries export parts of std::filesystem, whose `remove_all` crashes when called from
# outside. So the standard library comes before them.
if(EXISTS ${TORCH_INCLUDE_DIR}/../version.py)
  target_link_options(sinew_common INTERFACE -Wl,--push-state,--no-as-needed,-lstdc++,--pop-state)
endif()
# Device backends register themselves when libtorch loads, so it must stay linked though unused.
target_link_libraries(sinew_common INTERFACE
  -Wl,--push-state,--no-as-needed ${TORCH_LIBRARY} -Wl,--pop-state
  ${TORCH_CPU_LIBRARY} ${C10_LIBRARY} OpenMP::OpenMP_CXX Threads::Threads)
if(FMT_LIBRARY)
  target_link_libraries(sinew_common INTERFACE ${FMT_LIBRARY})
else()
  target_compile_definitions(sinew_common INTERFACE FMT_HEADER_ONLY)
endif()
