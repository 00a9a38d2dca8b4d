sinew_tests(train SOURCES learner_test.cpp)
