sinew_tests(layers SOURCES block_test.cpp dropout_test.cpp resnet_test.cpp precision_test.cpp)
