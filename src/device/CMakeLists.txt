sinew_library(device SOURCES card.cpp determinism.cpp drivers.cpp gpu.cpp graph_cache.cpp graph_constants.cpp
  huge_pages.cpp operator_probes.cpp out_of_memory.cpp probes.cpp
  ranges.cpp rehearsal.cpp runtime.cpp tensor_heap.cpp transfer.cpp USES base LINKS ${CMAKE_DL_LIBS})

if(SINEW_WITH_CUDA)
  target_sources(sinew_device PRIVATE cuda.cpp)
  target_link_libraries(sinew_device PRIVATE sinew_cuda)
elseif(SINEW_WITH_ROCM)
  target_sources(sinew_device PRIVATE rocm.cpp)
  target_link_libraries(sinew_device PRIVATE sinew_rocm)
  set_source_files_properties(rocm.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
else()
  target_sources(sinew_device PRIVATE no_cuda.cpp)
endif()

if(SINEW_TORCH_NPU)
  sinew_ascend_plugin(ascend/plugin.cpp)
endif()
