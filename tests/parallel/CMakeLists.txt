sinew_tests(parallel SOURCES launch_test.cpp world_test.cpp division_test.cpp LINKS sinew_test_ranks)
