sinew_library(doctor
  SOURCES
    check.cpp child.cpp child_process.cpp device.cpp doctor.cpp drivers.cpp known_errors.cpp
    libraries.cpp machine.cpp media.cpp network.cpp ranks.cpp report.cpp stages.cpp twins.cpp
    verdict.cpp
  USES envs formats parallel storage train)

# The options that are off, each between spaces.
set(left_out " ")
get_cmake_property(variables CACHE_VARIABLES)
list(FILTER variables INCLUDE REGEX "^SINEW_WITH_")
foreach(variable IN LISTS variables)
  if(variable MATCHES "^SINEW_WITH_(.*)" AND NOT ${variable})
    string(APPEND left_out "${CMAKE_MATCH_1} ")
  endif()
endforeach()
set_source_files_properties(libraries.cpp PROPERTIES
  COMPILE_DEFINITIONS "SINEW_LEFT_OUT=\"${left_out}\"")
