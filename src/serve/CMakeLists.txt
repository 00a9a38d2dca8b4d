sinew_library(serve
  SOURCES
    access.cpp batching.cpp conversation.cpp metrics.cpp observation_keys.cpp options.cpp
    request.cpp scheduler.cpp service.cpp session.cpp
  USES formats policies)

if(SINEW_WITH_SERVER)
  find_path(BEAST_INCLUDE_DIR boost/beast.hpp REQUIRED)
  target_include_directories(sinew_serve SYSTEM PRIVATE ${BEAST_INCLUDE_DIR})
  target_sources(sinew_serve PRIVATE server.cpp)
else()
  target_sources(sinew_serve PRIVATE no_server.cpp)
endif()
