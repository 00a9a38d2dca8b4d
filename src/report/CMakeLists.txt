sinew_library(report
  SOURCES
    bucket_run.cpp chart.cpp comparison.cpp dataset_clips.cpp dataset_curves.cpp dataset_page.cpp
    flights.cpp html.cpp pairing.cpp report.cpp resources.cpp run.cpp scores.cpp sections.cpp videos.cpp
  USES eval)
