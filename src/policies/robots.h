#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "policies/normalizer.h"
#include "policies/policy.h"

// A policy that was trained on several robots at once.
namespace sinew {

struct RobotProfile {
  std::string name;
  /// From this robot's feature names to the policy's.
  RenameMap rename_map;
  /// What `prepare_robots` fills in.
  Normalizer normalizer;
  std::int64_t state_size = 0;
  std::int64_t action_size = 0;
};

/// The robots of a policy folder, or none if it has one set of statistics. LeRobot ignores the
/// file.
std::vector<RobotProfile> read_robots(const fs::path& folder);
void write_robots(std::span<const RobotProfile> robots, const fs::path& folder);

/// Gives each robot its sizes and its own normalisation, from the statistics of `all` that carry
/// its name. Fails if they are missing.
void prepare_robots(std::span<RobotProfile> robots, const Normalizer& all);

/// Which robot each sample of a batch is from. Every sample is treated as it would be alone.
class RobotMix {
 public:
  /// The batch and the robots must outlive it. Fails if a sample's robot is not among them.
  RobotMix(const Batch& batch, std::span<const RobotProfile> robots);

  /// Otherwise the batch is of the policy's one or chosen robot, and nothing below may be called.
  [[nodiscard]] bool is_mixed() const { return !robots_.empty(); }
  [[nodiscard]] std::int64_t state_size(std::int64_t sample) const {
    return robots_[sample]->state_size;
  }
  /// Normalised, [B, widest] and [B, steps, widest], with zeros past each sample's own size.
  [[nodiscard]] at::Tensor states() const;
  [[nodiscard]] at::Tensor actions(std::int64_t steps) const;
  /// `errors` [B * D, steps, width], D rows per sample, to the mean over each sample's own action
  /// values: [B * D, steps].
  [[nodiscard]] at::Tensor mean_per_step(const at::Tensor& errors) const;

 private:
  [[nodiscard]] at::Tensor normalized(const std::string& name, std::vector<std::int64_t> shape,
                                      std::int64_t RobotProfile::* size_of) const;

  const Batch* batch_;
  /// By sample.
  std::vector<const RobotProfile*> robots_;
};

}  // namespace sinew
