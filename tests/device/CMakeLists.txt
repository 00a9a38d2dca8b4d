# Everything that runs on a card, in one program, since it installs the simulated one.
sinew_tests(device
  SOURCES cards.cpp graph_test.cpp hover_test.cpp kernels_test.cpp openvla_test.cpp
          policies_test.cpp ppo_test.cpp ranks_test.cpp
          drivers_test.cpp like_ascend.cpp probes_test.cpp
          simulated_card.cpp
          simulated_memory.cpp simulated_operators.cpp speedups_test.cpp training_test.cpp
  USES cli
  LINKS sinew_test_ranks)
if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS)
  target_sources(device_tests PRIVATE commands_test.cpp)
endif()
# The kernels' bodies run here. Unoptimised they would take most of the tests' time.
set_source_files_properties(cards.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
