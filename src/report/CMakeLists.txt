sinew_library(report SOURCES chart.cpp html.cpp report.cpp run.cpp sections.cpp videos.cpp USES eval)
