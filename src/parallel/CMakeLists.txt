sinew_library(parallel
  SOURCES
    agenda.cpp autograd_hooks.cpp division.cpp gradient_buckets.cpp sharding.cpp units.cpp
    weight_shards.cpp
    cards.cpp channel.cpp connection.cpp coordinator.cpp gloo.cpp job.cpp last_task.cpp launch.cpp
    launch_options.cpp link.cpp log_options.cpp
    rendezvous.cpp seats.cpp supervisor.cpp world.cpp
  USES layers)

# LibTorch's header for Gloo includes these, which no package ships. See gloo.cpp.
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/include/gloo/${header}.h CONTENT "")
endforeach()
target_include_directories(sinew_parallel PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/include)

if(SINEW_WITH_CUDA)
  get_filename_component(torch_libraries ${TORCH_LIBRARY} DIRECTORY)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${torch_libraries}/../../nvidia/nccl/include)
  set(vendor sinew_cuda)
elseif(SINEW_WITH_ROCM)
  find_path(NCCL_INCLUDE_DIR rccl/rccl.h HINTS ${HIP_INCLUDE_DIR})
  set(vendor sinew_rocm)
endif()
if(vendor AND NCCL_INCLUDE_DIR)
  target_sources(sinew_parallel PRIVATE nccl.cpp)
  target_include_directories(sinew_parallel SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(sinew_parallel PRIVATE ${vendor})
else()
  target_sources(sinew_parallel PRIVATE no_nccl.cpp)
endif()
