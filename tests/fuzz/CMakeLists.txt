foreach(library ARROW IMAGE_CODECS MUJOCO PCRE2 SERVER TFRECORD YAML ZIP)
  if(NOT SINEW_WITH_${library})
    return()
  endif()
endforeach()

add_library(sinew_fuzz STATIC
  codec_targets.cpp dataset_targets.cpp mutation.cpp request_targets.cpp simulator_targets.cpp
  target.cpp tensor_targets.cpp text_targets.cpp)
target_link_libraries(sinew_fuzz PUBLIC sinew_data sinew_envs sinew_serve sinew_test_support)
target_compile_options(sinew_fuzz PRIVATE -O0)
target_precompile_headers(sinew_fuzz REUSE_FROM sinew_test_support)

sinew_tests(fuzz SOURCES replay_test.cpp)

# See cmake/sanitizers.cmake.
if(SINEW_SANITIZE STREQUAL fuzz)
  add_executable(sinew-fuzz libfuzzer_main.cpp)
  target_link_libraries(sinew-fuzz PRIVATE sinew_fuzz)
  target_link_options(sinew-fuzz PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap)
  target_precompile_headers(sinew-fuzz REUSE_FROM sinew_test_support)
endif()
