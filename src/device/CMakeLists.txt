sinew_library(device SOURCES card.cpp determinism.cpp gpu.cpp graph_cache.cpp graph_constants.cpp
  huge_pages.cpp out_of_memory.cpp ranges.cpp rehearsal.cpp runtime.cpp tensor_heap.cpp transfer.cpp USES base)

if(SINEW_WITH_CUDA)
  target_sources(sinew_device PRIVATE cuda.cpp)
  target_link_libraries(sinew_device PRIVATE sinew_cuda)
else()
  target_sources(sinew_device PRIVATE no_cuda.cpp)
endif()
