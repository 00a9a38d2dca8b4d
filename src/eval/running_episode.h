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
  /// An action that is not finite, or a fault of the simulation, ends the episode as a failure.
  /// Such a step does not count, and the state after it must not be observed.
  StepResult step(std::span<const float> action);
  void end_in_fault(std::string cause);

  [[nodiscard]] bool over() const { return over_; }
  [[nodiscard]] Env& env() const { return *env_; }
  [[nodiscard]] EpisodeResult& result() { return result_; }

 private:
  void end();

  Env* env_;
  std::int64_t max_steps_;
  NamedTensors observed_;
  EpisodeResult result_;
  bool over_ = false;
};

}  // namespace sinew
