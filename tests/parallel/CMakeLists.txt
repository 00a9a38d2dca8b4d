sinew_tests(parallel SOURCES)
