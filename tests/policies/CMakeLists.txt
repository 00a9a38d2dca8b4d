sinew_tests(policies SOURCES checkpoint_test.cpp parity_test.cpp)
