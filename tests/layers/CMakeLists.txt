sinew_tests(layers SOURCES dropout_test.cpp resnet_test.cpp precision_test.cpp)
