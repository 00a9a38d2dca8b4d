# One compilation for all its files, since a shared library cannot use the precompiled header.
add_library(sinew_test_plugin MODULE plugin.cpp
  ../device/simulated_card.cpp ../device/simulated_memory.cpp ../device/simulated_operators.cpp)
set_target_properties(sinew_test_plugin PROPERTIES UNITY_BUILD ON)
target_include_directories(sinew_test_plugin PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sinew_test_plugin PRIVATE sinew_common)
target_link_options(sinew_test_plugin PRIVATE -Wl,--no-undefined)
target_compile_options(sinew_test_plugin PRIVATE -O0)

sinew_tests(doctor SOURCES faults_test.cpp findings_test.cpp host_test.cpp LINKS sinew_test_ranks)
if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS)
  target_sources(doctor_tests PRIVATE training_test.cpp)
endif()
if(SINEW_WITH_CURL AND SINEW_WITH_S3 AND SINEW_WITH_FFMPEG AND SINEW_WITH_MUJOCO)
  target_sources(doctor_tests PRIVATE whole_test.cpp)
  target_link_libraries(doctor_tests PRIVATE sinew_mock_hub sinew_test_s3)
endif()
set_source_files_properties(faults_test.cpp training_test.cpp whole_test.cpp PROPERTIES
  COMPILE_DEFINITIONS "SINEW_TEST_PLUGIN=\"$<TARGET_FILE:sinew_test_plugin>\"")
add_dependencies(doctor_tests sinew sinew_test_plugin)
