sinew_tests(envs SOURCES assets_test.cpp registry_test.cpp vector_env_test.cpp)
target_sources(envs_tests PRIVATE numpy_random_test.cpp pusht_test.cpp)
target_sources(envs_tests PRIVATE hover_swarm_test.cpp hover_test.cpp)
target_sources(envs_tests PRIVATE hover_painter_test.cpp)
target_include_directories(envs_tests SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
if(SINEW_WITH_MUJOCO)
  target_sources(envs_tests PRIVATE aloha_test.cpp)
  target_sources(envs_tests PRIVATE tabletop_test.cpp)
  target_sources(envs_tests PRIVATE libero_env_test.cpp libero_physics_test.cpp)
  target_sources(envs_tests PRIVATE libero_scene_test.cpp libero_task_test.cpp)

  # What tools/conformance/test_libero_models.py compares with LeRobot's models.
  add_executable(libero_probe libero_probe.cpp)
  target_link_libraries(libero_probe PRIVATE sinew_envs)
  target_precompile_headers(libero_probe REUSE_FROM sinew_precompiled)

  # What tools/conformance/test_libero_physics.py runs.
  add_executable(libero_twins EXCLUDE_FROM_ALL ../conformance/libero_twins.cpp)
  target_link_libraries(libero_twins PRIVATE sinew_envs)
  target_precompile_headers(libero_twins REUSE_FROM sinew_precompiled)
endif()
