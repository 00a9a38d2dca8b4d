# What `cmake --install` puts in a prefix. Programs are copied as they were linked, and so keep
# finding the libraries that they were built against. `./run install` then brings those along.

add_custom_target(sinew_installable DEPENDS sinew sinew_shared)

foreach(program sinew sinew-sync sinew_npu)
  if(TARGET ${program})
    install(PROGRAMS $<TARGET_FILE:${program}> DESTINATION bin)
  endif()
endforeach()
install(PROGRAMS $<TARGET_FILE:sinew_shared> $<TARGET_SONAME_FILE:sinew_shared>
                 $<TARGET_LINKER_FILE:sinew_shared> DESTINATION lib)
install(FILES src/api/sinew.h DESTINATION include/sinew)
install(DIRECTORY docs examples recipes DESTINATION share/sinew USE_SOURCE_PERMISSIONS
  PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE README.md DESTINATION share/sinew)

set(generated ${PROJECT_BINARY_DIR}/install)

# The libstdc++ that libsinew loads: an environment's, or else the compiler's.
find_file(SINEW_CXX_RUNTIME libstdc++.so.6 PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES lib
  NO_DEFAULT_PATH NO_CACHE)
if(NOT SINEW_CXX_RUNTIME)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so.6
    OUTPUT_VARIABLE SINEW_CXX_RUNTIME OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
file(REAL_PATH ${SINEW_CXX_RUNTIME} SINEW_CXX_RUNTIME)
configure_file(cmake/sinew-config.cmake.in ${generated}/sinew-config.cmake @ONLY)
include(CMakePackageConfigHelpers)
# Every release serves the programs that were written for an earlier one.
write_basic_package_version_file(${generated}/sinew-config-version.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${generated}/sinew-config.cmake ${generated}/sinew-config-version.cmake
  DESTINATION lib/cmake/sinew)

# For `sinew --version`. It is asked for only now, so that a new commit rebuilds nothing.
install(CODE "
  execute_process(COMMAND git --git-dir=.git describe --always --dirty
    WORKING_DIRECTORY [[${PROJECT_SOURCE_DIR}]] OUTPUT_FILE [[${generated}/commit]] ERROR_QUIET)")
install(FILES ${generated}/commit DESTINATION share/sinew)

function(sinew_install_completion shell folder name)
  install(CODE "
    execute_process(COMMAND [[$<TARGET_FILE:sinew>]] completion ${shell}
      OUTPUT_FILE [[${generated}/${name}]] COMMAND_ERROR_IS_FATAL ANY)")
  install(FILES ${generated}/${name} DESTINATION share/${folder})
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  sinew_install_completion(bash bash-completion/completions sinew)
  sinew_install_completion(zsh zsh/site-functions _sinew)
  sinew_install_completion(fish fish/vendor_completions.d sinew.fish)
endif()
