sinew_tests(report SOURCES report_test.cpp USES cli)
