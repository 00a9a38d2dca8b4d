sinew_library(cli
  SOURCES
    bench.cpp
    actor.cpp
    command.cpp
    commands.cpp
    dataset.cpp
    eval.cpp
    record.cpp
    replay.cpp
    demo.cpp
    predict.cpp
    train.cpp
    train_options.cpp
    step_division.cpp training_setup.cpp
    report.cpp
    tokenize.cpp
  USES
    report
    bench
    data
    eval
    train
    formats)

add_executable(sinew main.cpp)
target_link_libraries(sinew PRIVATE sinew_cli)
target_precompile_headers(sinew REUSE_FROM sinew_precompiled)
