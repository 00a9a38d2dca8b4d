#pragma once

#include <string>

#include "policies/pi05/config.h"
#include "policies/plan_request.h"
#include "policies/processors.h"

// openpi keeps most of what defines a policy in its source code. Its PyTorch checkpoints have only
// the weights, assets/ID/norm_stats.json and, if they were converted from JAX, five settings.
namespace sinew::pi05 {

class OpenpiCheckpoint {
 public:
  /// Chooses among the assets. Unless a dataset brings statistics, it fails if that is open.
  explicit OpenpiCheckpoint(const PlanRequest& request);

  /// The settings that openpi runs it with, as far as the files show them.
  [[nodiscard]] Settings settings() const;
  /// Whether the files say how long a chunk is.
  [[nodiscard]] bool has_horizon() const;
  /// Adds the state and the action to `config` where it lacks them, and sets up `processors`.
  void complete(Config& config, Processors& processors) const;

 private:
  fs::path folder_;
  std::string asset_;
  bool is_fine_tuned_;
};

}  // namespace sinew::pi05
