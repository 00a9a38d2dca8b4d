sinew_library(render SOURCES choice.cpp picture.cpp USES base)

if(SINEW_WITH_MUJOCO)
  find_path(MUJOCO_INCLUDE_DIR mujoco/mujoco.h REQUIRED)
  find_library(MUJOCO_LIBRARY mujoco REQUIRED)
  find_path(EGL_INCLUDE_DIR EGL/egl.h REQUIRED)
  find_library(EGL_LIBRARY EGL REQUIRED)
  target_sources(sinew_render PRIVATE
    gl_canvas.cpp gl_context.cpp mujoco.cpp renderer.cpp snapshot.cpp)
  target_include_directories(sinew_render SYSTEM
    PUBLIC ${MUJOCO_INCLUDE_DIR} PRIVATE ${EGL_INCLUDE_DIR})
  target_link_libraries(sinew_render PUBLIC ${MUJOCO_LIBRARY} PRIVATE ${EGL_LIBRARY} ${CMAKE_DL_LIBS})
endif()
