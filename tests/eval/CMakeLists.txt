sinew_tests(eval
  SOURCES collector_test.cpp conventions_test.cpp ensemble_test.cpp evaluate_test.cpp
          filmer_test.cpp outcome_figures_test.cpp record_test.cpp replay_test.cpp
  LINKS sinew_test_ranks)
