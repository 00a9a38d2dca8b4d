sinew_library(kernels
  SOURCES activation.cpp attention.cpp fast_path.cpp fused_attention.cpp matmul.cpp norm.cpp
          optimizer.cpp product.cpp rope.cpp sampling.cpp work.cpp
          convolution.cpp convolution_patches.cpp convolution_winograd.cpp
          group_norm.cpp windows.cpp
          frozen_linear.cpp int8_product.cpp matrix_rate.cpp fused_mlp.cpp
          ascend.cpp attention_probes.cpp
  USES device)

target_sources(sinew_kernels PRIVATE
  residual_norm.cpp cuda/attention.cpp cuda/operators.cpp cuda/tensors.cpp)
if(SINEW_WITH_CUDA)
  sinew_cuda_sources(sinew_kernels cuda/launch.cu)
else()
  target_sources(sinew_kernels PRIVATE cuda/no_launch.cpp)
endif()

if(SINEW_WITH_HIGHWAY)
  find_package(hwy REQUIRED)
  set(loops simd/int8.cpp simd/loops.cpp simd/mlp_loops.cpp simd/picture_loops.cpp)
  target_sources(sinew_kernels PRIVATE ${loops})
  target_link_libraries(sinew_kernels PRIVATE hwy::hwy)
  set_source_files_properties(${loops} PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -fno-math-errno)
else()
  target_sources(sinew_kernels PRIVATE simd/no_highway.cpp)
endif()

if(SINEW_WITH_ONEDNN)
  find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
  find_library(ONEDNN_LIBRARY dnnl REQUIRED)
  target_sources(sinew_kernels PRIVATE onednn.cpp)
  target_include_directories(sinew_kernels SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})
  target_link_libraries(sinew_kernels PRIVATE ${ONEDNN_LIBRARY})
else()
  target_sources(sinew_kernels PRIVATE no_onednn.cpp)
endif()
