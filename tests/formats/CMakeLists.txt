sinew_tests(formats SOURCES safetensors_test.cpp tokenizer_test.cpp)
