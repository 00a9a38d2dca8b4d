sinew_library(device SOURCES runtime.cpp USES base)
