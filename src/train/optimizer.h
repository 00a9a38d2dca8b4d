#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/options.h"
#include "layers/parameters.h"
#include "parallel/sharding.h"

namespace sinew {

/// LeRobot's `--optimizer.*`.
struct OptimizerOptions {
  std::string type = "adamw";
  double lr = 1e-3;
  double weight_decay = 1e-2;
  double grad_clip_norm = 10;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  /// Whether `Parameter::group` and `lr_scale` count. They belong to the policy's preset.
  bool uses_groups = true;

  void describe(Options& options);
  bool operator==(const OptimizerOptions&) const = default;
};

/// What a step's gradients are worth, as scalars on their device.
struct GradientVerdict {
  /// The factor that they carry from the loss, and their norm without it.
  at::Tensor scale;
  at::Tensor norm;
  /// bool: whether to drop them.
  at::Tensor skip;
};

/// torch.optim.AdamW or Adam after clipping by the global norm. With the type "muon", hidden
/// matrices follow torch.optim.Muon instead, scaled so that one learning rate suits both.
class Optimizer {
 public:
  /// Updates the set's trainable parameters. The set must be loaded, and outlive this object. If it
  /// has been spread over ranks, this rank updates its pieces, and norms and updates are
  /// collectives.
  Optimizer(const ParameterSet& parameters, OptimizerOptions options);

  /// The norm of all gradients together, before clipping.
  [[nodiscard]] double gradient_norm() const;
  /// Takes one step and clears the gradients. Frozen parameters are left alone. A trainable one
  /// that got none counts as having zeros, which is what the reference computes where Sinew skips
  /// work.
  void update(double lr, double gradient_norm);

  /// As the two above, but on a card the host does not wait. The norm is a `wide_type` scalar.
  [[nodiscard]] at::Tensor queue_gradient_norm() const;
  void queue_update(double lr, const GradientVerdict& verdict);

  /// What this rank holds of the moments, and the counts of updates, under their names in the file.
  [[nodiscard]] std::vector<Piece> pieces() const;
  [[nodiscard]] std::map<std::string, std::int64_t> step_counts() const;
  void set_step_counts(const std::map<std::string, std::int64_t>& counts);

  /// For one that is not sharded, in LeRobot's layout: `state/POSITION/exp_avg` and so on.
  void save(const fs::path& path) const;
  void load(const fs::path& path);

 private:
  static constexpr double kMuonMomentum = 0.95;
  static constexpr double kClipEps = 1e-6;

  struct Slot {
    const Parameter* parameter;
    /// The parameter's value, or this rank's piece of it.
    at::Tensor value;
    /// The prefix of its tensors' names in the file.
    std::string key;
    /// AdamW's first moment, or Muon's momentum.
    at::Tensor mean;
    /// Undefined under Muon.
    at::Tensor mean_square;
    double lr_scale = 1;
    std::int64_t steps = 0;

    [[nodiscard]] at::Tensor gradient() const;
    [[nodiscard]] double muon_scale() const;
    [[nodiscard]] bool is_whole() const { return value.is_same(parameter->value); }
    [[nodiscard]] bool uses_muon() const { return !mean_square.defined(); }
  };

  [[nodiscard]] NamedTensors moments() const;
  [[nodiscard]] at::TensorOptions scalar_options() const;
  void clear_gradients() const;
  void update_on_host(double lr, double gradient_norm, double scale);
  void update_slot(Slot& slot, double lr, double clip) const;
  /// Muon in two halves, between which the first's result is orthogonalized as a whole matrix.
  struct MuonStep {
    std::function<at::Tensor(const Slot&)> look_ahead;
    std::function<void(const Slot&, const at::Tensor& direction)> descend;
  };
  [[nodiscard]] MuonStep muon_on_host(double lr, double clip) const;
  [[nodiscard]] MuonStep muon_on_card(double lr, const at::Tensor& divisor,
                                      const at::Tensor& skip) const;
  void update_pieces_with_muon(const MuonStep& muon) const;
  void update_whole_with_muon(const MuonStep& muon) const;
  void update_on_card(double lr, const GradientVerdict& verdict);

  OptimizerOptions options_;
  std::vector<Slot> slots_;
  c10::Device device_;
  /// Null for a model that this process trains alone.
  const Sharding* sharding_;
  /// Where only a card knows which steps were skipped, each slot's count, in place of its own.
  at::Tensor card_steps_;
};

}  // namespace sinew
