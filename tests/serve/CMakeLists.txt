sinew_tests(serve SOURCES access_test.cpp session_test.cpp)

if(SINEW_WITH_SERVER)
  target_sources(serve_tests PRIVATE client.cpp server_test.cpp)
  target_link_libraries(serve_tests PRIVATE sinew_test_ranks)
  add_dependencies(serve_tests sinew)

  # What tools/bench/serve_rows.py and tools/conformance/test_serving.py run.
  add_executable(echo_server EXCLUDE_FROM_ALL echo_server.cpp)
  target_include_directories(echo_server PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(echo_server PRIVATE sinew_serve)
  target_precompile_headers(echo_server REUSE_FROM sinew_precompiled)
endif()
