sinew_tests(eval SOURCES ensemble_test.cpp evaluate_test.cpp record_test.cpp replay_test.cpp)
