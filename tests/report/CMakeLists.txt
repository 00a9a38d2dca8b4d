sinew_tests(report SOURCES flights_test.cpp report_test.cpp USES cli)
