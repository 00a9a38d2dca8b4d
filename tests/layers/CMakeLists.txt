sinew_tests(layers SOURCES precision_test.cpp)
