#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/options.h"
#include "layers/parameters.h"

namespace sinew {

/// LeRobot's `--optimizer.*`.
struct OptimizerOptions {
  std::string type = "adamw";
  double lr = 1e-3;
  double weight_decay = 1e-2;
  double grad_clip_norm = 10;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;

  void describe(Options& options);
  bool operator==(const OptimizerOptions&) const = default;
};

/// torch.optim.AdamW after clipping by the global norm. With the type "muon", hidden matrices
/// follow torch.optim.Muon instead, scaled so that one learning rate suits both.
class Optimizer {
 public:
  /// Updates the set's trainable parameters. The set must be loaded, and outlive this object.
  Optimizer(const ParameterSet& parameters, OptimizerOptions options);

  /// The norm of all gradients together, before clipping.
  [[nodiscard]] double gradient_norm() const;
  /// Takes one step and clears the gradients. A parameter that got none counts as having zeros.
  void update(double lr, double gradient_norm);

  /// In LeRobot's layout: `state/POSITION/exp_avg` and so on.
  void save(const fs::path& path) const;
  void load(const fs::path& path);

 private:
  struct Slot {
    const Parameter* parameter;
    /// The prefix of its tensors' names in the file.
    std::string key;
    /// AdamW's first moment, or Muon's momentum.
    at::Tensor mean;
    /// Undefined under Muon.
    at::Tensor mean_square;
  };

  [[nodiscard]] NamedTensors moments() const;
  void update_with_muon(const Slot& slot, double lr, double clip) const;

  OptimizerOptions options_;
  std::vector<Slot> slots_;
  std::int64_t steps_ = 0;
};

}  // namespace sinew
