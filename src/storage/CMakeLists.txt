sinew_library(storage SOURCES hub_cache.cpp USES base)
