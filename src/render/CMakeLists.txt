sinew_library(render SOURCES choice.cpp picture.cpp resample.cpp USES base)

if(SINEW_WITH_MUJOCO)
  find_path(MUJOCO_INCLUDE_DIR mujoco/mujoco.h REQUIRED)
  find_library(MUJOCO_LIBRARY mujoco REQUIRED)
  find_path(EGL_INCLUDE_DIR EGL/egl.h REQUIRED)
  find_library(EGL_LIBRARY EGL REQUIRED)
  target_sources(sinew_render PRIVATE
    gl_canvas.cpp gl_context.cpp mujoco.cpp renderer.cpp snapshot.cpp)

  set(kernels cpu/kernels_portable.cpp)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(APPEND kernels cpu/kernels_avx2.cpp)
  else()
    list(APPEND kernels cpu/no_avx2.cpp)
  endif()
  target_sources(sinew_render PRIVATE ${kernels}
    cpu/clip.cpp cpu/cpu_canvas.cpp cpu/frame.cpp cpu/library.cpp cpu/mesh.cpp cpu/painter.cpp
    cpu/shapes.cpp cpu/texture.cpp)
  set_source_files_properties(${kernels} PROPERTIES
    SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -fno-math-errno)
  # Without fused multiply-adds, every instruction set rounds alike.
  target_compile_options(sinew_render PRIVATE -ffp-contract=off)

  find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
  target_include_directories(sinew_render SYSTEM
    PUBLIC ${MUJOCO_INCLUDE_DIR} PRIVATE ${EGL_INCLUDE_DIR} ${XXHASH_INCLUDE_DIR})
  target_link_libraries(sinew_render PUBLIC ${MUJOCO_LIBRARY} PRIVATE ${EGL_LIBRARY} ${CMAKE_DL_LIBS})
endif()
