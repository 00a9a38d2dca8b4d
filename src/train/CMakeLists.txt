sinew_library(train
  SOURCES
    checkpoints.cpp examples.cpp learner.cpp loop.cpp metrics_log.cpp optimizer.cpp schedule.cpp
    validation.cpp
  USES data policies)
