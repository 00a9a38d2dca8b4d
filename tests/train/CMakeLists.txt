sinew_tests(train SOURCES act_test.cpp diffusion_test.cpp learner_test.cpp smolvla_test.cpp)
