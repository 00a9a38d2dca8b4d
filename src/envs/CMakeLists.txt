sinew_library(envs SOURCES assets.cpp numpy_random.cpp registry.cpp vector_env.cpp tabletop/options.cpp USES batch formats render storage)
target_sources(sinew_envs PRIVATE aloha/options.cpp pusht/canvas.cpp pusht/collision.cpp
                                  pusht/painter.cpp pusht/pair_order.cpp pusht/pusht.cpp
                                  pusht/world.cpp)
target_sources(sinew_envs PRIVATE hover/painter.cpp hover/scenery.cpp hover/sketch.cpp)
target_sources(sinew_envs PRIVATE libero/options.cpp)

target_sources(sinew_envs PRIVATE hover/expert.cpp hover/flight_log.cpp hover/hover.cpp
                                  hover/scalar.cpp hover/swarm.cpp hover/tensor_swarm.cpp)
if(SINEW_WITH_HIGHWAY)
  find_package(hwy REQUIRED)
  target_sources(sinew_envs PRIVATE hover/simd.cpp)
  target_link_libraries(sinew_envs PRIVATE hwy::hwy)
  set_source_files_properties(hover/simd.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
else()
  target_sources(sinew_envs PRIVATE hover/no_highway.cpp)
endif()

if(SINEW_WITH_MUJOCO)
  find_path(PUGIXML_INCLUDE_DIR pugixml.hpp REQUIRED)
  find_library(PUGIXML_LIBRARY pugixml REQUIRED)
  target_include_directories(sinew_envs SYSTEM PRIVATE ${PUGIXML_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
  target_link_libraries(sinew_envs PRIVATE ${PUGIXML_LIBRARY})
  target_sources(sinew_envs PRIVATE libero/bddl.cpp libero/catalogue.cpp libero/compiler.cpp
                                    libero/expression.cpp libero/mjcf.cpp libero/model_buffer.cpp
                                    libero/scene.cpp libero/start.cpp libero/suites.cpp
                                    libero/task.cpp libero/task_names.cpp libero/visual_mesh.cpp
                                    libero/xml_part.cpp libero/fingerprint.cpp)
  target_sources(sinew_envs PRIVATE libero/collider.cpp libero/contact.cpp libero/controller.cpp
                                    libero/expert.cpp libero/goal.cpp libero/libero.cpp
                                    libero/physics.cpp libero/protocol.cpp
                                    libero/solver.cpp libero/world.cpp)
  target_sources(sinew_envs PRIVATE aloha/aloha.cpp aloha/task.cpp)
  target_sources(sinew_envs PRIVATE tabletop/expert.cpp tabletop/scene.cpp tabletop/tabletop.cpp
                                    tabletop/world.cpp)
else()
  target_sources(sinew_envs PRIVATE libero/libero_stub.cpp)
  target_sources(sinew_envs PRIVATE aloha/aloha_stub.cpp)
  target_sources(sinew_envs PRIVATE tabletop/tabletop_stub.cpp)
endif()
