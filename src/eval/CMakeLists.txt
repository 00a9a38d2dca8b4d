sinew_library(eval
  SOURCES ensemble.cpp evaluate.cpp record.cpp replay.cpp results.cpp rollout.cpp running_episode.cpp
  USES data envs formats policies render)
