sinew_library(batch SOURCES batch.cpp features.cpp mixed.cpp USES device)
