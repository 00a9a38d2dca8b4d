#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "parallel/sharding.h"
#include "policies/policy.h"
#include "train/optimizer.h"

namespace sinew {

/// How far a run has come. With the seed, it decides every later random draw.
struct RunPosition {
  std::int64_t step = 0;
  std::int64_t samples = 0;
};

/// A policy in training, by whatever method: what checkpoints and averages need to know of it.
class Trainee {
 public:
  Trainee(const Trainee&) = delete;
  Trainee& operator=(const Trainee&) = delete;
  virtual ~Trainee() = default;

  [[nodiscard]] c10::Device device() const { return policy_->parameters().placement().device; }
  [[nodiscard]] const RunPosition& position() const { return position_; }
  [[nodiscard]] std::int64_t total_steps() const { return total_steps_; }
  [[nodiscard]] const Policy& policy() const { return *policy_; }
  [[nodiscard]] Sharding& sharding() const { return *sharding_; }
  [[nodiscard]] const Optimizer& optimizer() const { return optimizer_; }
  [[nodiscard]] Optimizer& optimizer() { return optimizer_; }
  void restore(const RunPosition& position) { position_ = position; }

  /// Has `call` made in every step, before any trained weight or state of the optimizer changes.
  void before_update(std::function<void()> call) { before_update_.push_back(std::move(call)); }
  /// Likewise once the update is queued. `skip`, a bool scalar on the device, leaves it out.
  void after_update(std::function<void(const at::Tensor& skip)> call) {
    after_update_.push_back(std::move(call));
  }

  static constexpr const char* kOptimizerFile = "optimizer_state.safetensors";
  static constexpr const char* kLossScaleFile = "loss_scale.json";
  static constexpr const char* kSimulationsFile = "simulations.safetensors";

  /// A checkpoint's `training_state` folder, from a rank that holds all of it.
  void save_state(const fs::path& folder) const;
  /// Its small files.
  virtual void save_progress(const fs::path& folder) const;
  /// Copies of what this rank holds of `kSimulationsFile`, if the method has simulations.
  [[nodiscard]] virtual std::vector<Piece> simulation_pieces() const { return {}; }
  /// Each rank reads its own pieces, however many ranks saved them.
  virtual void load_state(const fs::path& folder);

 protected:
  /// Who sums the ranks' gradients: the policy's `Sharding`, or the derived class.
  enum class GradientSums : std::uint8_t { kBySharding, kOwn };

  /// The policy must have been built for training, and outlive this object.
  Trainee(Policy& policy, const OptimizerOptions& optimizer, std::int64_t total_steps,
          GradientSums sums);

  void announce_update() const;
  void confirm_update(const at::Tensor& skip) const;
  void count_step(std::int64_t samples) {
    position_ = {.step = position_.step + 1, .samples = position_.samples + samples};
  }

 private:
  Policy* policy_;
  Sharding* sharding_;
  Optimizer optimizer_;
  std::int64_t total_steps_;
  RunPosition position_;
  std::vector<std::function<void()>> before_update_;
  std::vector<std::function<void(const at::Tensor&)>> after_update_;
};

/// The position in a `training_state` folder that Sinew or LeRobot saved.
RunPosition read_position(const fs::path& state_folder);

}  // namespace sinew
