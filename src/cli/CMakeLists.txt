sinew_library(cli
  SOURCES
    bench.cpp
    actor.cpp
    command.cpp
    commands.cpp
    dataset.cpp
    eval.cpp
    export.cpp
    record.cpp
    replay.cpp
    demo.cpp
    doctor.cpp
    opt.cpp
    opt_verify.cpp
    opt_verify_report.cpp
    speedup_scope.cpp
    speedup_trial.cpp
    merge.cpp
    memory_check.cpp
    memory_model.cpp
    predict.cpp
    ranks.cpp
    remote.cpp
    run_folder.cpp
    algorithm_flags.cpp
    ppo.cpp
    rollout_hook.cpp
    train.cpp
    train_options.cpp
    step_division.cpp training_setup.cpp
    report.cpp
    sync.cpp
    tokenize.cpp
  USES
    doctor
    report
    bench
    data
    eval
    train
    formats)

add_executable(sinew main.cpp)
target_link_libraries(sinew PRIVATE sinew_cli)
if(TARGET sinew_npu)
  add_dependencies(sinew sinew_npu)
endif()
target_precompile_headers(sinew REUSE_FROM sinew_precompiled)
