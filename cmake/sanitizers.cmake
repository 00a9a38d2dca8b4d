# Turns a build tree into that of `./run fuzz` or `./run sanitize`, which give this file as
# CMAKE_PROJECT_sinew_INCLUDE, with:
#
#   SINEW_SANITIZE     fuzz or threads
#   SINEW_PLAIN_TREE   the ordinary tree, already built
#
# Only the sources that match `instrumented` are compiled. The ordinary tree's archives come last
# on each link line, and supply the rest.

if(SINEW_SANITIZE STREQUAL fuzz)
  set(instrumented
    src/base/ src/batch/features src/formats/ src/storage/object_url
    "src/data/(dataset|frame_tensors|mixture_options|rlds/|lerobot/(layout|metadata))"
    "src/envs/libero/(bddl|expression|visual_mesh)"
    src/policies/greeting "src/serve/(access|observation_keys|request|session)"
    "tests/(fuzz/|support/support)")
  set(plain "src/base/(log|progress|speedup|system)" "src/formats/(video|tensorboard|parquet_[rw])")
  # Coverage of the libraries' templates would reward inputs for exploring those.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/covered.txt CONTENT "src:*/src/*\nfun:*5sinew*\n")
  add_compile_options(-O1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
    -fsanitize-coverage-allowlist=${PROJECT_BINARY_DIR}/covered.txt -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
elseif(SINEW_SANITIZE STREQUAL threads)
  set(instrumented
    "src/(base|batch|data|eval|serve|storage)/" "src/device/(huge_pages|runtime|tensor_heap)"
    "src/formats/(common_jpeg|image|parquet|video)" "src/train/(checkpoint_writer|mirror)"
    "src/parallel/(connection|coordinator|gloo|last_task|link|world)"
    "src/cli/(actor|eval|main|remote|serve|sync)"
    "tests/(serve|support)/" "tests/data/(loader|rlds)"
    "tests/eval/(collector|evaluate|filmer|record)" "tests/storage/(mock_hub|object_store|sync)"
    "tests/cli/(mirror|remote)")
  set(plain "src/data/(check|convert|copy|edit|.*options|.*summary|rlds/(folder|mapping|schema))"
    "src/storage/(cached_repository|hub|locate|wheel)")
  add_compile_options(-O0 -fsanitize=thread)
  # Archer tells the sanitizer how OpenMP's threads wait for each other.
  find_library(ARCHER_LIBRARY archer_static REQUIRED)
  add_link_options(-fsanitize=thread
    LINKER:--undefined=ompt_start_tool,--export-dynamic-symbol=ompt_start_tool)
  link_libraries(${ARCHER_LIBRARY})
else()
  message(FATAL_ERROR "SINEW_SANITIZE must be fuzz or threads.")
endif()
add_compile_options(-gline-tables-only -fno-omit-frame-pointer)
list(JOIN instrumented | instrumented)
list(JOIN plain | plain)

file(GLOB plain_archives ${SINEW_PLAIN_TREE}/src/*/libsinew_*.a)
list(JOIN plain_archives "\" \"" quoted_archives)
set(CMAKE_CXX_STANDARD_LIBRARIES "\"${quoted_archives}\"")

function(sinew_keep_instrumented folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(sources ${target} SOURCES)
    if(NOT sources)
      continue()
    endif()
    # CMake wants a source, even if none is left.
    set(kept ${PROJECT_BINARY_DIR}/precompiled.cpp)
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${folder})
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
      if(name MATCHES "^(${instrumented})" AND NOT name MATCHES "${plain}")
        list(APPEND kept ${source})
      endif()
    endforeach()
    # Tests are not optimised, and a parser must not be linked with their copy of a template.
    get_property(options TARGET ${target} PROPERTY COMPILE_OPTIONS)
    if(SINEW_SANITIZE STREQUAL fuzz)
      list(REMOVE_ITEM options -O0)
    endif()
    # Any member of an ordinary archive may be drawn in, and so every program needs LibTorch.
    if(target STREQUAL sinew-sync)
      target_link_libraries(${target} PRIVATE sinew_cli)
    endif()
    set_target_properties(${target} PROPERTIES
      SOURCES "${kept}" COMPILE_OPTIONS "${options}" LINK_DEPENDS "${plain_archives}")
  endforeach()
  get_directory_property(subfolders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    sinew_keep_instrumented(${subfolder})
  endforeach()
endfunction()
cmake_language(DEFER CALL sinew_keep_instrumented ${PROJECT_SOURCE_DIR})
