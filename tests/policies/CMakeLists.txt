sinew_tests(policies SOURCES checkpoint_test.cpp feature_cache_test.cpp openvla_batch_test.cpp openvla_test.cpp parity_test.cpp smolvla_test.cpp)

target_sources(policies_tests PRIVATE
  mlp_test.cpp real_time_test.cpp rsl_rl_test.cpp
  openvla_files_test.cpp openvla_pictures_test.cpp other_checkpoints_test.cpp)
if(SINEW_WITH_CURL)
  target_sources(policies_tests PRIVATE hub_test.cpp)
  target_link_libraries(policies_tests PRIVATE sinew_mock_hub)
endif()
