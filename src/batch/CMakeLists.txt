sinew_library(batch SOURCES batch.cpp features.cpp USES device)
