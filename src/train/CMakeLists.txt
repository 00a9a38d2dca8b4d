sinew_library(train
  SOURCES
    checkpoints.cpp examples.cpp learner.cpp loop.cpp loss_scale.cpp metrics_log.cpp optimizer.cpp
    optimizer_on_card.cpp schedule.cpp validation.cpp
  USES data parallel policies)
