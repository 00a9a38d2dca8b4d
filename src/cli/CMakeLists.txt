sinew_library(cli
  SOURCES
    bench.cpp
    actor.cpp
    command.cpp
    command_tree.cpp
    commands.cpp
    completion.cpp
    reference.cpp
    dataset.cpp
    dataset_argument.cpp
    dataset_edit.cpp
    dataset_view.cpp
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
    run_hooks.cpp
    saved_options.cpp
    train.cpp
    train_options.cpp
    step_division.cpp training_setup.cpp
    report.cpp
    serve.cpp
    sync.cpp
    tokenize.cpp
    version.cpp
  USES
    doctor
    report
    bench
    data
    eval
    serve
    train
    formats)

add_executable(sinew main.cpp)
target_link_libraries(sinew PRIVATE sinew_cli)
if(TARGET sinew_npu)
  add_dependencies(sinew sinew_npu)
endif()
target_precompile_headers(sinew REUSE_FROM sinew_precompiled)

# The archives are named as files, since their targets would bring LibTorch along.
if(SINEW_WITH_S3)
  add_executable(sinew-sync sync_main.cpp)
  target_sources(sinew PRIVATE sync_handover.cpp)
  add_dependencies(sinew sinew-sync)
  add_dependencies(sinew-sync sinew_cli)
  target_include_directories(sinew-sync PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(sinew-sync SYSTEM PRIVATE ${FMT_INCLUDE_DIR} ${JSON_INCLUDE_DIR})
  target_compile_definitions(sinew-sync PRIVATE
    $<TARGET_PROPERTY:sinew_common,INTERFACE_COMPILE_DEFINITIONS>)
  target_link_libraries(sinew-sync PRIVATE
    $<TARGET_FILE:sinew_cli> $<TARGET_FILE:sinew_storage> $<TARGET_FILE:sinew_base>
    ${SINEW_S3_LIBRARIES} $<$<BOOL:${FMT_LIBRARY}>:${FMT_LIBRARY}> Threads::Threads)
  if(SINEW_WITH_YAML)
    find_package(yaml-cpp REQUIRED)
    target_link_libraries(sinew-sync PRIVATE yaml-cpp::yaml-cpp)
  endif()
endif()
