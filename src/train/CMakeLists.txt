sinew_library(train
  SOURCES
    checkpoints.cpp examples.cpp learner.cpp loop.cpp loss_scale.cpp metrics_log.cpp optimizer.cpp
    optimizer_on_card.cpp schedule.cpp step_samples.cpp validation.cpp
    profile/findings.cpp profile/profiler.cpp profile/summary.cpp profile/tally.cpp
    profile/trace.cpp
  USES data parallel policies)
