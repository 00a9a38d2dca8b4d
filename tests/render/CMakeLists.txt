sinew_tests(render SOURCES picture_test.cpp)
if(SINEW_WITH_MUJOCO)
  target_sources(render_tests PRIVATE renderer_test.cpp)
endif()
