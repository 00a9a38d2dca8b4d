sinew_library(policies
  SOURCES
    common_config.cpp inputs.cpp normalizer.cpp planner.cpp policy_features.cpp processors.cpp
    registry.cpp stored_weights.cpp
    pi05/config.cpp pi05/model.cpp pi05/plan.cpp pi05/policy.cpp pi05/prompt.cpp pi05/sizes.cpp
  USES formats layers storage)
