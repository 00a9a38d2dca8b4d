sinew_library(eval
  SOURCES
    chunk_player.cpp collector.cpp conventions.cpp crew.cpp evaluate.cpp filmer.cpp
    journal.cpp outcome_figures.cpp protocol.cpp record.cpp replay.cpp results.cpp rollout.cpp
    running_episode.cpp
    actor.cpp dialect.cpp remote_policy.cpp server_link.cpp
  USES data envs formats parallel policies render storage)
