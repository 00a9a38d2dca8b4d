sinew_tests(data SOURCES loader_test.cpp writer_test.cpp)
