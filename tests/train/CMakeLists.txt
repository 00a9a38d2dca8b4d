sinew_tests(train SOURCES diffusion_test.cpp learner_test.cpp)
