sinew_library(layers SOURCES gemma.cpp linear.cpp parameters.cpp siglip.cpp USES kernels batch)
