sinew_library(base SOURCES
  api_key.cpp base64.cpp
  file_lock.cpp file_reader.cpp files.cpp interrupt.cpp json.cpp json_values.cpp log.cpp log_file.cpp
  options.cpp program_folder.cpp progress.cpp random.cpp secrets.cpp
  speedup_catalogue.cpp speedups.cpp system.cpp text.cpp unicode_case.cpp variables.cpp)
target_link_libraries(sinew_base PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(system.cpp PROPERTIES
  COMPILE_DEFINITIONS "SINEW_VERSION=\"${PROJECT_VERSION}\"")

if(SINEW_WITH_YAML)
  find_package(yaml-cpp REQUIRED)
  target_sources(sinew_base PRIVATE yaml.cpp)
  target_link_libraries(sinew_base PRIVATE yaml-cpp::yaml-cpp)
else()
  target_sources(sinew_base PRIVATE no_yaml.cpp)
endif()
