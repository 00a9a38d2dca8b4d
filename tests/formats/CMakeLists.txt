sinew_tests(formats SOURCES tokenizer_test.cpp)
