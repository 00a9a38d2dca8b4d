sinew_tests(bench SOURCES decoding_test.cpp policy_test.cpp vector_env_test.cpp USES cli)
if(SINEW_WITH_MUJOCO)
  target_sources(bench_tests PRIVATE env_test.cpp)
endif()
