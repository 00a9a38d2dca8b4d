#pragma once

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/random.h"
#include "envs/env.h"

namespace sinew::test {

/// A point on a line is to come to a goal, far from zero, with actions of 0 to 10 around a rest
/// of 5. If `breaks`, its state becomes NaN at the third step of every third episode.
class Slider final : public Simulator {
 public:
  static constexpr std::int64_t kSteps = 20;

  explicit Slider(bool breaks = false) : breaks_(breaks) {}

  [[nodiscard]] const EnvSpec& spec() const override { return spec_; }
  [[nodiscard]] std::unique_ptr<Env> make_env() const override {
    return std::make_unique<Point>(breaks_);
  }

 private:
  class Point final : public Env {
   public:
    explicit Point(bool breaks) : breaks_(breaks) {}

    void reset(const EpisodeStart& start) override {
      Random random(start.seed, "slider");
      place_ = 100;
      goal_ = static_cast<float>(random.uniform(95, 105));
      steps_left_ = breaks_ && start.episode % 3 == 1 ? 3 : -1;
    }
    StepResult step(std::span<const float> action) override {
      const float before = std::abs(goal_ - place_);
      place_ += (std::clamp(action[0], 0.0F, 10.0F) - 5) / 5;
      if (--steps_left_ == 0) place_ = std::numeric_limits<float>::quiet_NaN();
      const float way = std::abs(goal_ - place_);
      return {.reward = before - way, .success = way < 0.3F, .terminated = way < 0.3F};
    }
    [[nodiscard]] std::string instruction() const override { return {}; }
    at::Tensor observe(std::string_view name) override {
      return at::full({1}, name == kState ? place_ : goal_);
    }
    at::Tensor spectate() override { return {}; }
    [[nodiscard]] Json outcome() const override { return Json::object(); }

   private:
    bool breaks_;
    float place_ = 0;
    float goal_ = 0;
    int steps_left_ = 0;
  };

  bool breaks_;
  EnvSpec spec_{.type = "slider",
                .observations = {{.name = kState, .shape = {1}},
                                 {.name = "observation.environment_state", .shape = {1}}},
                .action = {.name = kAction, .shape = {1}},
                .action_range = {.low = 0, .high = 10},
                .fps = 10,
                .tasks = {{.group = "slider", .max_steps = kSteps}}};
};

}  // namespace sinew::test
