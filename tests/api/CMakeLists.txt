sinew_tests(api SOURCES install_test.cpp policy_test.cpp LINKS sinew_test_ranks)
add_dependencies(api_tests sinew_installable)
set_property(SOURCE install_test.cpp PROPERTY COMPILE_DEFINITIONS
  "SINEW_CMAKE=\"${CMAKE_COMMAND}\"" "SINEW_BUILD_TREE=\"${PROJECT_BINARY_DIR}\""
  "SINEW_CXX_COMPILER=\"${CMAKE_CXX_COMPILER}\"" "SINEW_NM=\"${CMAKE_NM}\""
  "SINEW_GENERATOR=\"${CMAKE_GENERATOR}\"")
if(SINEW_WITH_S3)
  target_sources(api_tests PRIVATE sources_test.cpp)
  target_link_libraries(api_tests PRIVATE sinew_test_s3)
endif()
