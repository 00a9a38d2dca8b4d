find_package(GTest REQUIRED)

add_library(sinew_test_support STATIC support/support.cpp)
target_include_directories(sinew_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(sinew_test_support PUBLIC sinew_base GTest::gtest GTest::gtest_main)
target_compile_options(sinew_test_support PRIVATE -O0)
target_precompile_headers(sinew_test_support PRIVATE
  ${PROJECT_SOURCE_DIR}/cmake/precompiled.h <gtest/gtest.h>)
set_source_files_properties(support/support.cpp PROPERTIES COMPILE_DEFINITIONS
  "SINEW_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

foreach(folder IN LISTS SINEW_FOLDERS)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()
