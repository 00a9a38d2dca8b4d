sinew_tests(bench SOURCES policy_test.cpp USES cli)
if(SINEW_WITH_MUJOCO)
  target_sources(bench_tests PRIVATE env_test.cpp)
endif()
