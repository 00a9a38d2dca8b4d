sinew_tests(envs SOURCES registry_test.cpp)
if(SINEW_WITH_MUJOCO)
  target_sources(envs_tests PRIVATE tabletop_test.cpp)
endif()
