sinew_library(cli
  SOURCES
    command.cpp
    commands.cpp
    tokenize.cpp
  USES
    formats)

add_executable(sinew main.cpp)
target_link_libraries(sinew PRIVATE sinew_cli)
target_precompile_headers(sinew REUSE_FROM sinew_precompiled)
