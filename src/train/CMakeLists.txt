sinew_library(train
  SOURCES
    checkpoint_record.cpp checkpoint_series.cpp checkpoint_writer.cpp file_parts.cpp
    mirror_fetch.cpp mirror_layout.cpp mirror_run.cpp
    trainee.cpp weight_average.cpp
    checkpoints.cpp examples.cpp learner.cpp loop.cpp loss_scale.cpp memory_estimate.cpp memory_trace.cpp metrics_log.cpp optimizer.cpp
    optimizer_on_card.cpp schedule.cpp sketch.cpp speedup_log.cpp speedup_verdict.cpp step_samples.cpp validation.cpp
    tensorboard_log.cpp
    profile/findings.cpp profile/profiler.cpp profile/summary.cpp profile/tally.cpp
    profile/trace.cpp
    ppo/collector.cpp ppo/fused_networks.cpp ppo/learner.cpp ppo/networks.cpp ppo/options.cpp
    ppo/rollout.cpp ppo/update.cpp
  USES data envs parallel policies)
