sinew_tests(report SOURCES flights_test.cpp report_test.cpp USES cli)
if(SINEW_WITH_ARROW AND SINEW_WITH_IMAGE_CODECS AND SINEW_WITH_FFMPEG)
  target_sources(report_tests PRIVATE dataset_page_test.cpp)
endif()
