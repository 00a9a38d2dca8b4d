sinew_tests(base SOURCES files_test.cpp json_test.cpp log_test.cpp options_test.cpp random_test.cpp speedups_test.cpp unicode_case_test.cpp)
