sinew_tests(render SOURCES picture_test.cpp)
if(SINEW_WITH_MUJOCO)
  target_sources(render_tests PRIVATE cpu_renderer_test.cpp renderer_test.cpp)
endif()
