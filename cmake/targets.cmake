# How a folder of src/ or tests/ becomes a target.

# One precompiled header serves every target, since parsing ATen takes longer than any file of ours.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
add_library(sinew_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(sinew_precompiled PUBLIC sinew_common)
target_precompile_headers(sinew_precompiled PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)

# sinew_library(FOLDER SOURCES ... USES folder... LINKS library...) defines sinew_FOLDER.
function(sinew_library folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LINKS")
  list(TRANSFORM arg_USES PREPEND sinew_)
  add_library(sinew_${folder} STATIC ${arg_SOURCES})
  target_link_libraries(sinew_${folder} PUBLIC sinew_common ${arg_USES} PRIVATE ${arg_LINKS})
  target_precompile_headers(sinew_${folder} REUSE_FROM sinew_precompiled)
endfunction()

# sinew_tests(FOLDER SOURCES ... USES folder... LINKS library...) defines the program FOLDER_tests.
function(sinew_tests folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LINKS")
  list(TRANSFORM arg_USES PREPEND sinew_)
  if(NOT arg_SOURCES)
    # All its tests may need libraries that are left out, and CMake wants a source all the same.
    set(arg_SOURCES ${PROJECT_BINARY_DIR}/precompiled.cpp)
  endif()
  add_executable(${folder}_tests ${arg_SOURCES})
  target_link_libraries(${folder}_tests PRIVATE
    sinew_${folder} ${arg_USES} ${arg_LINKS} sinew_test_support)
  target_precompile_headers(${folder}_tests REUSE_FROM sinew_test_support)
  target_compile_options(${folder}_tests PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
  set_tests_properties(${folder} PROPERTIES ENVIRONMENT AWS_EC2_METADATA_DISABLED=true)
  # Only the tests of `device` are written for a card. To the others, "auto" must mean the CPU.
  if(NOT folder STREQUAL device)
    set_property(TEST ${folder} APPEND PROPERTY ENVIRONMENT
      CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1 ASCEND_RT_VISIBLE_DEVICES=-1)
  endif()
endfunction()
