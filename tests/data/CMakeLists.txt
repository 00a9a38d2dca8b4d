sinew_tests(data SOURCES options_test.cpp)
if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_FFMPEG)
  target_sources(data_tests PRIVATE loader_test.cpp reader_test.cpp writer_test.cpp)
endif()
