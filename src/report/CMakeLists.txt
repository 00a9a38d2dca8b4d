sinew_library(report
  SOURCES
    chart.cpp comparison.cpp flights.cpp html.cpp pairing.cpp report.cpp resources.cpp run.cpp
    scores.cpp sections.cpp videos.cpp
  USES eval)
