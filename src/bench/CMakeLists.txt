sinew_library(bench
  SOURCES data.cpp decoding.cpp env.cpp policy.cpp timing.cpp workload.cpp
  USES data device envs eval kernels policies train)
