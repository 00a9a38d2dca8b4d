sinew_tests(kernels
  SOURCES attention_test.cpp convolution_test.cpp matmul_test.cpp optimizer_test.cpp precision_test.cpp rows_test.cpp
          fused_mlp_test.cpp series_test.cpp twins.cpp)

if(SINEW_WITH_HIGHWAY)
  find_package(hwy REQUIRED)
  target_sources(kernels_tests PRIVATE instruction_sets.cpp)
  target_link_libraries(kernels_tests PRIVATE hwy::hwy)
else()
  target_sources(kernels_tests PRIVATE no_instruction_sets.cpp)
endif()
