#pragma once

#include <ATen/ATen.h>

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "base/error.h"
#include "envs/env.h"
#include "policies/policy.h"

/// A task and a policy whose every value can be worked out by hand.
/// tools/fixtures/eval_info_fixture.py holds the same pair for LeRobot's evaluator.
namespace sinew::test {

inline constexpr const char* kCountingCamera = "observation.images.top";

/// Shows the step's number and pays the action. Its length and success follow from the seed.
class Counting final : public Simulator {
 public:
  [[nodiscard]] const EnvSpec& spec() const override { return declared; }
  [[nodiscard]] std::unique_ptr<Env> make_env() const override {
    return std::make_unique<Counter>(*this);
  }

  EnvSpec declared{.type = "counting",
                   .observations = {{.name = kCountingCamera, .dtype = "image", .shape = {8, 8, 3}},
                                    {.name = kState, .shape = {1}}},
                   .action = {.name = kAction, .shape = {1}},
                   .fps = 10,
                   .tasks = {{.group = "near", .id = 0, .max_steps = 5}},
                   .has_expert = true};
  mutable std::atomic<int> pictures_drawn = 0;
  mutable std::atomic<int> live_envs = 0;
  bool has_spectator = true;
  Json more_outcome = Json::object();
  std::function<void(const EpisodeStart&)> on_reset = [](const EpisodeStart&) {};
  /// Is told the seed and the number of steps made, and may change the result.
  std::function<void(std::int64_t, std::int64_t, StepResult&)> on_step = [](auto, auto, auto&) {};

 private:
  class Counter final : public Env {
   public:
    explicit Counter(const Counting& owner) : owner_(&owner) { ++owner_->live_envs; }
    ~Counter() override { --owner_->live_envs; }

    void reset(const EpisodeStart& start) override {
      owner_->on_reset(start);
      seed_ = static_cast<std::int64_t>(start.seed);
      length_ = 2 + ((seed_ + owner_->declared.tasks[start.task].id) % 5);
      steps_ = 0;
    }

    StepResult step(std::span<const float> action) override {
      const bool over = ++steps_ == length_;
      StepResult result{.reward = action[0], .success = over && seed_ % 3 != 0, .terminated = over};
      owner_->on_step(seed_, steps_, result);
      return result;
    }

    [[nodiscard]] std::string instruction() const override {
      return seed_ % 2 == 0 ? "count" : "count <b>again</b>";
    }

    at::Tensor observe(std::string_view name) override {
      if (name == kState) return at::full({1}, steps_, at::kFloat);
      ++owner_->pictures_drawn;
      return at::full({8, 8, 3}, 40 * steps_ % 256, at::kByte);
    }

    at::Tensor spectate() override {
      return owner_->has_spectator ? at::full({32, 32, 3}, 90, at::kByte) : at::Tensor();
    }
    [[nodiscard]] Json outcome() const override {
      Json outcome{{"counted", steps_}};
      outcome.update(owner_->more_outcome);
      return outcome;
    }
    [[nodiscard]] std::vector<float> expert_action() const override {
      return {static_cast<float>(steps_ + 1)};
    }

   private:
    const Counting* owner_;
    std::int64_t seed_ = 0;
    std::int64_t length_ = 0;
    std::int64_t steps_ = 0;
  };
};

/// Counts on from the state, plus `noise` times a normal draw.
class CountingPolicy final : public Policy {
 public:
  [[nodiscard]] const PolicySpec& spec() const override { return declared; }

  at::Tensor predict(const Batch& observations, std::span<Random> streams) override {
    batch_sizes.push_back(observations.size());
    const at::Tensor& states = seen_states.emplace_back(observations.at(kState));
    at::Tensor chunks = (declared.history_steps ? states.select(1, -1) : states).unsqueeze(1) +
                        at::arange(1, declared.chunk_size + 1).view({1, -1, 1});
    for (std::int64_t i = 0; i < observations.size(); ++i) chunks[i] += noise * streams[i].normal();
    on_predict(chunks);
    return chunks;
  }

  at::Tensor loss(const Batch& /*batch*/, std::span<Random> /*streams*/) override { unused(); }
  ParameterSet& parameters() override { unused(); }
  [[nodiscard]] TrainingPreset training_preset() const override { unused(); }
  void save(const fs::path& /*folder*/, const fs::path& /*final*/) const override { unused(); }

  PolicySpec declared{.type = "counting",
                      .inputs = Counting().declared.observations,
                      .action = {.name = kAction, .shape = {1}},
                      .chunk_size = 4,
                      .n_action_steps = 2};
  double noise = 0;
  std::function<void(at::Tensor&)> on_predict = [](at::Tensor&) {};
  std::vector<std::int64_t> batch_sizes;
  std::vector<at::Tensor> seen_states;

 private:
  [[noreturn]] static void unused() { fail("A rollout only predicts."); }
};

/// Sets the number of ATen's threads while it lives.
class ScopedThreads {
 public:
  explicit ScopedThreads(int count) { at::set_num_threads(count); }
  ~ScopedThreads() { at::set_num_threads(before_); }
  ScopedThreads(const ScopedThreads&) = delete;
  ScopedThreads& operator=(const ScopedThreads&) = delete;

 private:
  int before_ = at::get_num_threads();
};

}  // namespace sinew::test
