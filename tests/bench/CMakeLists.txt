sinew_tests(bench SOURCES)
if(SINEW_WITH_MUJOCO)
  target_sources(bench_tests PRIVATE env_test.cpp)
endif()
