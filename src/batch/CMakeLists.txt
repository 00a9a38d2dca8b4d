sinew_library(batch SOURCES batch.cpp cropped_picture.cpp features.cpp mixed.cpp USES device)
