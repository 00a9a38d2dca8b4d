sinew_tests(parallel SOURCES world_test.cpp division_test.cpp LINKS sinew_test_ranks)
