# With SINEW_WITH_ROCM: the target sinew_rocm, for the two files that name the vendor. No kernel is
# compiled, so the host's compiler is enough.

get_filename_component(torch_libraries ${TORCH_LIBRARY} DIRECTORY)
find_library(TORCH_HIP_LIBRARY torch_hip HINTS ${torch_libraries} NO_DEFAULT_PATH)
if(NOT TORCH_HIP_LIBRARY)
  message(FATAL_ERROR "The LibTorch in ${torch_libraries} has no ROCm. Use AMD's or Hygon's "
                      "PyTorch, or set SINEW_WITH_ROCM=OFF.")
endif()
find_library(C10_HIP_LIBRARY c10_hip HINTS ${torch_libraries} NO_DEFAULT_PATH REQUIRED)

set(toolkits $ENV{ROCM_PATH} $ENV{DTKROOT} /opt/dtk /opt/rocm)
find_path(HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ${toolkits} PATH_SUFFIXES include hip/include)
# AMD's wheel brings the runtime that it was built for, and a process should have only one. Hygon's
# is called galaxyhip.
find_library(HIP_RUNTIME_LIBRARY NAMES galaxyhip amdhip64 NAMES_PER_DIR
  HINTS ${torch_libraries} ${toolkits} PATH_SUFFIXES lib hip/lib)
if(NOT HIP_INCLUDE_DIR OR NOT HIP_RUNTIME_LIBRARY)
  message(FATAL_ERROR "HIP's headers and runtime were not both found. Install ROCm, or Hygon's DTK, "
                      "and set ROCM_PATH to its folder.")
endif()

add_library(sinew_rocm INTERFACE)
target_include_directories(sinew_rocm SYSTEM INTERFACE ${HIP_INCLUDE_DIR})
target_compile_definitions(sinew_rocm INTERFACE USE_ROCM __HIP_PLATFORM_AMD__ HIPBLAS_V2)
# libtorch_hip registers the device when it loads, so it must stay linked though unused. As one
# item, since CMake drops flags that it has seen before.
target_link_libraries(sinew_rocm INTERFACE
  -Wl,--push-state,--no-as-needed,${TORCH_HIP_LIBRARY},--pop-state
  ${C10_HIP_LIBRARY} ${HIP_RUNTIME_LIBRARY})
