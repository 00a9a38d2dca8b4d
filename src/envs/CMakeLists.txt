sinew_library(envs SOURCES registry.cpp tabletop/options.cpp USES batch render)

if(SINEW_WITH_MUJOCO)
  target_sources(sinew_envs PRIVATE tabletop/expert.cpp tabletop/scene.cpp tabletop/tabletop.cpp
                                    tabletop/world.cpp)
else()
  target_sources(sinew_envs PRIVATE tabletop/tabletop_stub.cpp)
endif()
