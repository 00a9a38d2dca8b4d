#pragma once

#include <ATen/ATen.h>

#include <array>
#include <functional>
#include <utility>

#include "base/error.h"
#include "policies/policy.h"
#include "policies/policy_features.h"

namespace sinew::test {

inline Feature camera_named(const std::string& name) {
  return {.name = "observation.images." + name, .dtype = "image", .shape = {224, 224, 3}};
}

/// LIBERO's shapes.
inline PolicySpec echo_spec() {
  return {.type = "echo",
          .inputs = {camera_named("image"), camera_named("image2"), {.name = kState, .shape = {8}}},
          .action = {.name = kAction, .shape = {7}},
          .chunk_size = 10,
          .n_action_steps = 5};
}

/// Computes next to nothing, but its actions tell what it was given. Each row is the first two
/// values of the latest state, those of the oldest one, the last byte of two cameras, and a draw.
class EchoPolicy : public Policy {
 public:
  explicit EchoPolicy(PolicySpec spec = echo_spec()) : spec_(std::move(spec)) {}

  /// Sees each batch first, and may wait or throw.
  std::function<void(const Batch&)> before = [](const Batch&) {};

  [[nodiscard]] const PolicySpec& spec() const override { return spec_; }

  at::Tensor predict(const Batch& observations, std::span<Random> streams) override {
    before(observations);
    const Batch batch = renamed(observations, spec_.rename_map);
    const at::Tensor actions = at::empty({batch.size(), spec_.chunk_size, 7});
    auto* next = actions.mutable_data_ptr<float>();
    for (std::int64_t i = 0; i < batch.size(); ++i) {
      const auto states = sample_of<float>(batch.at(kState), i);
      const std::array row{states.last(8)[0],
                           states.last(8)[1],
                           states[0],
                           states[1],
                           last_byte(batch, spec_.inputs[0].name, i),
                           last_byte(batch, spec_.inputs[1].name, i),
                           static_cast<float>(streams[i].uniform())};
      for (std::int64_t step = 0; step < spec_.chunk_size; ++step) {
        next = std::ranges::copy(row, next).out;
      }
      // A way to ask for actions that must not be sent.
      if (batch.task[i] == "diverge") next[-1] = std::numeric_limits<float>::quiet_NaN();
    }
    return actions;
  }

  at::Tensor loss(const Batch&, std::span<Random>) override { fail("It cannot be trained."); }
  ParameterSet& parameters() override { fail("It has no parameters."); }
  [[nodiscard]] TrainingPreset training_preset() const override { return {}; }

 private:
  template <class T>
  static std::span<const T> sample_of(const at::Tensor& tensor, std::int64_t i) {
    const std::int64_t count = tensor.numel() / tensor.size(0);
    return {tensor.const_data_ptr<T>() + (i * count), static_cast<std::size_t>(count)};
  }
  static float last_byte(const Batch& batch, const std::string& camera, std::int64_t i) {
    return batch.contains(camera) ? sample_of<std::uint8_t>(batch.at(camera), i).back() : -1;
  }

  PolicySpec spec_;
};

}  // namespace sinew::test
