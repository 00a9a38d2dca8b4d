sinew_tests(eval SOURCES evaluate_test.cpp record_test.cpp replay_test.cpp)
