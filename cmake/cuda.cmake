# With SINEW_WITH_CUDA: nvcc, and the target sinew_cuda for the two files that name the vendor.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Each runs on the later cards of its generation, and the driver compiles the last for newer ones.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
endif()
# LibTorch loads the shared runtime, and a process should have only one.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
# The nvcc of a wheel looks for its libraries in lib64, and they are in lib.
get_filename_component(nvcc_folder "${CMAKE_CUDA_COMPILER}" DIRECTORY)
if(EXISTS ${nvcc_folder}/../lib/libcudadevrt.a)
  string(APPEND CMAKE_CUDA_FLAGS " -L${nvcc_folder}/../lib")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
# CMake knows this only from 3.25.2 on, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)

get_filename_component(torch_libraries ${TORCH_LIBRARY} DIRECTORY)
find_library(TORCH_CUDA_LIBRARY torch_cuda HINTS ${torch_libraries} NO_DEFAULT_PATH)
if(NOT TORCH_CUDA_LIBRARY)
  message(FATAL_ERROR "The LibTorch in ${torch_libraries} has no CUDA. Put a CUDA build or a "
                      "`torch` wheel in CMAKE_PREFIX_PATH, or set SINEW_WITH_CUDA=OFF.")
endif()
find_library(C10_CUDA_LIBRARY c10_cuda HINTS ${torch_libraries} NO_DEFAULT_PATH REQUIRED)

# Beside a wheel lies the very runtime that it was built for, under its versioned name alone.
file(GLOB wheel_runtime ${torch_libraries}/../../nvidia/*/lib/libcudart.so.*)
if(wheel_runtime)
  list(GET wheel_runtime 0 CUDA_RUNTIME_LIBRARY)
else()
  find_library(CUDA_RUNTIME_LIBRARY cudart HINTS ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
endif()

add_library(sinew_cuda INTERFACE)
target_include_directories(sinew_cuda SYSTEM INTERFACE
  ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${TORCH_INCLUDE_DIR})
target_link_libraries(sinew_cuda INTERFACE
  ${TORCH_CUDA_LIBRARY} ${C10_CUDA_LIBRARY} ${CUDA_RUNTIME_LIBRARY})
# cuDNN compiles its attention with NVRTC, which a wheel leaves to `import torch` to load.
file(GLOB wheel_nvrtc ${torch_libraries}/../../nvidia/*/lib/libnvrtc.so.*
                      ${torch_libraries}/../../nvidia/*/lib/libnvrtc-builtins.so.*)
foreach(library IN LISTS wheel_nvrtc)
  # As one item, since CMake drops flags that it has seen before.
  target_link_libraries(sinew_cuda INTERFACE -Wl,--push-state,--no-as-needed,${library},--pop-state)
endforeach()

# sinew_cuda_sources(TARGET FILE...) adds .cu files, apart from the host compiler's flags.
function(sinew_cuda_sources target)
  add_library(${target}_cuda OBJECT ${ARGN})
  target_include_directories(${target}_cuda PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target}_cuda PRIVATE --expt-relaxed-constexpr -lineinfo)
  target_link_libraries(${target}_cuda PRIVATE sinew_cuda)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_cuda>)
  target_link_libraries(${target} PRIVATE sinew_cuda)
endfunction()
