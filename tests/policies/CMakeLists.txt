sinew_tests(policies SOURCES checkpoint_test.cpp feature_cache_test.cpp parity_test.cpp smolvla_test.cpp)

target_sources(policies_tests PRIVATE other_checkpoints_test.cpp)
if(SINEW_WITH_CURL)
  target_sources(policies_tests PRIVATE hub_test.cpp)
  target_link_libraries(policies_tests PRIVATE sinew_mock_hub)
endif()
