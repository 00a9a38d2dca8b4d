set(SINEW_GTEST_SOURCE "" CACHE PATH "GoogleTest's include and src, for a host that lacks it")
if(SINEW_GTEST_SOURCE)
  add_library(gtest STATIC
    ${SINEW_GTEST_SOURCE}/src/gtest-all.cc ${SINEW_GTEST_SOURCE}/src/gtest_main.cc)
  target_include_directories(gtest SYSTEM
    PUBLIC ${SINEW_GTEST_SOURCE}/include PRIVATE ${SINEW_GTEST_SOURCE})
  target_compile_options(gtest PRIVATE -O0)
  add_library(GTest::gtest ALIAS gtest)
  add_library(GTest::gtest_main ALIAS gtest)
else()
  find_package(GTest REQUIRED)
endif()

add_library(sinew_test_support STATIC support/support.cpp)
target_include_directories(sinew_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(sinew_test_support PUBLIC sinew_base GTest::gtest GTest::gtest_main)
target_compile_options(sinew_test_support PRIVATE -O0)
target_precompile_headers(sinew_test_support PRIVATE
  ${PROJECT_SOURCE_DIR}/cmake/precompiled.h <gtest/gtest.h>)
set_source_files_properties(support/support.cpp PROPERTIES COMPILE_DEFINITIONS
  "SINEW_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

# For tests that run as several ranks, or run the program.
add_library(sinew_test_ranks STATIC support/ranks.cpp)
target_link_libraries(sinew_test_ranks PUBLIC sinew_test_support sinew_parallel)
target_compile_options(sinew_test_ranks PRIVATE -O0)
target_precompile_headers(sinew_test_ranks REUSE_FROM sinew_test_support)
set_source_files_properties(support/ranks.cpp PROPERTIES COMPILE_DEFINITIONS
  "SINEW_PROGRAM=\"$<TARGET_FILE:sinew>\"")

# A real S3 server behind a proxy that can misbehave.
if(SINEW_WITH_S3)
  add_library(sinew_test_s3 STATIC support/fault_proxy.cpp support/s3.cpp)
  target_link_libraries(sinew_test_s3 PUBLIC sinew_mock_hub)
  target_compile_options(sinew_test_s3 PRIVATE -O0)
  target_precompile_headers(sinew_test_s3 REUSE_FROM sinew_test_support)
endif()

foreach(folder IN LISTS SINEW_FOLDERS)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

if(SINEW_WITH_SERVER AND SINEW_WITH_SENTENCEPIECE)
  add_subdirectory(examples)
endif()

add_subdirectory(fuzz)
