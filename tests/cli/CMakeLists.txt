sinew_tests(cli SOURCES)
target_sources(cli_tests PRIVATE export_test.cpp)
set_source_files_properties(export_test.cpp PROPERTIES
  COMPILE_DEFINITIONS "SINEW_C_COMPILER=\"${CMAKE_C_COMPILER}\"")
target_link_libraries(cli_tests PRIVATE ${CMAKE_DL_LIBS})
if(SINEW_WITH_MUJOCO)
  target_sources(cli_tests PRIVATE demo_test.cpp simulation_test.cpp)
endif()

if(SINEW_WITH_MUJOCO AND SINEW_WITH_CURL)
  target_sources(cli_tests PRIVATE published_test.cpp)
  target_link_libraries(cli_tests PRIVATE sinew_mock_hub)
endif()

if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS)
  target_sources(cli_tests PRIVATE launching_test.cpp memory_test.cpp mixture_test.cpp mlp_test.cpp openvla_test.cpp opt_test.cpp resume_test.cpp train_test.cpp)
  set_source_files_properties(train_test.cpp PROPERTIES
    COMPILE_DEFINITIONS "SINEW_PROGRAM=\"$<TARGET_FILE:sinew>\"")
  add_dependencies(cli_tests sinew)
  target_link_libraries(cli_tests PRIVATE sinew_test_ranks)
  if(SINEW_WITH_MUJOCO)
    target_sources(cli_tests PRIVATE openvla_conventions_test.cpp)
  endif()
endif()

if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_FFMPEG)
  target_sources(cli_tests PRIVATE dataset_test.cpp)
endif()

if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_CURL AND SINEW_WITH_TFRECORD)
  target_sources(cli_tests PRIVATE logs_test.cpp)
  target_link_libraries(cli_tests PRIVATE sinew_mock_hub)
endif()

if(SINEW_WITH_CURL AND SINEW_WITH_SERVER)
  target_sources(cli_tests PRIVATE remote_equality_test.cpp remote_policy_test.cpp)
endif()

if(SINEW_WITH_FFMPEG)
  target_sources(cli_tests PRIVATE hover_demo_test.cpp)
endif()

if(SINEW_WITH_YAML AND SINEW_WITH_MUJOCO AND SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS)
  target_sources(cli_tests PRIVATE ppo_test.cpp)
endif()

# The manual describes the build that has every library.
if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_FFMPEG AND SINEW_WITH_MUJOCO
   AND SINEW_WITH_S3 AND SINEW_WITH_SERVER)
  target_sources(cli_tests PRIVATE completion_test.cpp lerobot_flags_test.cpp manual_test.cpp)
endif()

if(SINEW_WITH_YAML)
  target_sources(cli_tests PRIVATE recipes_test.cpp)
endif()

if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_TFRECORD AND SINEW_WITH_YAML)
  target_sources(cli_tests PRIVATE rlds_test.cpp)
endif()

if(SINEW_WITH_S3 AND SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_TFRECORD
   AND SINEW_WITH_ZIP)
  target_sources(cli_tests PRIVATE bucket_test.cpp mirror_test.cpp)
  target_link_libraries(cli_tests PRIVATE sinew_test_s3)
endif()
