#pragma once

#include <span>
#include <string>

#include "batch/batch.h"
#include "envs/env.h"
#include "eval/results.h"

namespace sinew {

/// One episode in progress: it applies the step limit, keeps the score, and makes each observation
/// at most once a step, however many readers it has.
class RunningEpisode {
 public:
  /// Resets `env`. Both it and `spec` must outlive this object.
  RunningEpisode(Env& env, const EnvSpec& spec, const EpisodeStart& start);

  const at::Tensor& observe(const std::string& name);
  /// Fails if the action is not finite.
  StepResult step(std::span<const float> action);

  [[nodiscard]] bool over() const { return over_; }
  [[nodiscard]] Env& env() const { return *env_; }
  [[nodiscard]] EpisodeResult& result() { return result_; }

 private:
  Env* env_;
  std::int64_t max_steps_;
  NamedTensors observed_;
  EpisodeResult result_;
  bool over_ = false;
};

}  // namespace sinew
