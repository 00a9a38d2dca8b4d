#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace sinew {
namespace {

constexpr double kPolynomialEndRate = 1e-7;

double fraction(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(whole, 1));
}

/// From 1 to 0 as `progress` goes from 0 to 1.
double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

}  // namespace

void Schedule::describe(Options& options) {
  options.add("type", type, "the shape of the schedule")
      .one_of({"cosine_decay_with_warmup", "cosine_annealing_with_warmup", "constant_with_warmup",
               "diffuser", "step_decay", "none"});
  options.add("name", name, "the shape, for the type diffuser")
      .one_of({"cosine", "cosine_with_restarts", "linear", "polynomial", "constant",
               "constant_with_warmup"});
  options.add("num_warmup_steps", num_warmup_steps, "steps of linear warm-up").at_least(0);
  options
      .add("num_decay_steps", num_decay_steps, "steps of cosine decay, or until step_decay drops")
      .at_least(1);
  options.add("peak_lr", peak_lr, "the decay ends at optimizer.lr * decay_lr / peak_lr").above(0);
  options.add("decay_lr", decay_lr, "see peak_lr").at_least(0);
}

double Schedule::factor(std::int64_t step, std::int64_t total_steps) const {
  const std::string& shape = type == "diffuser" ? name : type;
  if (shape == "none" || shape == "constant") return 1;
  if (shape != "cosine_decay_with_warmup") {
    if (step < num_warmup_steps) return fraction(step, num_warmup_steps);
    if (shape == "constant_with_warmup") return 1;
    if (shape == "step_decay") return step < num_decay_steps ? 1 : decay_lr / peak_lr;
    // LeRobot leaves the polynomial's power and the number of restarted cycles at 1.
    const double progress = fraction(step - num_warmup_steps, total_steps - num_warmup_steps);
    return shape == "linear" || shape == "polynomial" ? 1 - progress : half_cosine(progress);
  }
  // A run shorter than the decay shrinks the whole schedule, and the cosine counts from step 0.
  const std::int64_t decay = std::min(num_decay_steps, total_steps);
  const auto warmup = static_cast<std::int64_t>(static_cast<double>(num_warmup_steps) *
                                                fraction(decay, num_decay_steps));
  if (step < warmup) return fraction(step + 1, warmup + 1);
  const double floor = decay_lr / peak_lr;
  return floor + ((1 - floor) * half_cosine(fraction(std::min(step, decay), decay)));
}

double Schedule::rate(double lr, std::int64_t step, std::int64_t total_steps) const {
  const bool has_floor = type == "diffuser" && name == "polynomial" && step >= num_warmup_steps;
  const double floor = has_floor ? kPolynomialEndRate : 0;
  return floor + ((lr - floor) * factor(step, total_steps));
}

Json Schedule::to_lerobot_json() const {
  if (type == "none") return nullptr;
  Json values{{"type", type}, {"num_warmup_steps", num_warmup_steps}};
  if (type == "diffuser") values["name"] = name;
  if (type == "cosine_decay_with_warmup" || type == "step_decay") {
    values.update(
        {{"num_decay_steps", num_decay_steps}, {"peak_lr", peak_lr}, {"decay_lr", decay_lr}});
  }
  return values;
}

}  // namespace sinew
