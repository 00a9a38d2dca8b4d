if(NOT SINEW_WITH_CURL)
  return()
endif()

add_library(sinew_mock_hub STATIC mock_hub.cpp)
target_link_libraries(sinew_mock_hub PUBLIC sinew_storage sinew_test_support)
target_compile_options(sinew_mock_hub PRIVATE -O0)
target_precompile_headers(sinew_mock_hub REUSE_FROM sinew_test_support)

sinew_tests(storage SOURCES hub_test.cpp LINKS sinew_mock_hub)
if(SINEW_WITH_ZIP)
  target_sources(storage_tests PRIVATE wheel_test.cpp)
endif()
