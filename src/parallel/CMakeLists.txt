sinew_library(parallel
  SOURCES
    agenda.cpp autograd_hooks.cpp division.cpp gradient_buckets.cpp sharding.cpp units.cpp
    weight_shards.cpp
    world.cpp
  USES layers)
