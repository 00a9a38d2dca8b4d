sinew_library(parallel
  SOURCES
    world.cpp
  USES layers)
