sinew_library(api SOURCES loading.cpp sinew.cpp USES serve policies)
target_compile_definitions(sinew_api PUBLIC SINEW_INTERNAL)

# The interface only grows, so the number in the library's name stays 1.
add_library(sinew_shared SHARED $<TARGET_OBJECTS:sinew_api>)
set_target_properties(sinew_shared PROPERTIES
  OUTPUT_NAME sinew SOVERSION 1 VERSION 1.${PROJECT_VERSION}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_libraries(sinew_shared PRIVATE sinew_api)
# It is never unloaded, since the threads that it has started go on running.
target_link_options(sinew_shared PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--as-needed LINKER:-z,nodelete)
