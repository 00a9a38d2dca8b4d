#include "train/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace sinew {
namespace {

double fraction(std::int64_t part, std::int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<std::int64_t>(whole, 1));
}

/// From 1 to 0 as `progress` goes from 0 to 1.
double half_cosine(double progress) { return (1 + std::cos(std::numbers::pi * progress)) / 2; }

}  // namespace

void Schedule::describe(Options& options) {
  options.add("type", type, "the shape of the schedule")
      .one_of({"cosine_decay_with_warmup", "cosine_annealing_with_warmup", "constant_with_warmup"});
  options.add("num_warmup_steps", num_warmup_steps, "steps of linear warm-up").at_least(0);
  options.add("num_decay_steps", num_decay_steps, "steps of cosine decay").at_least(1);
  options.add("peak_lr", peak_lr, "the decay ends at optimizer.lr * decay_lr / peak_lr").above(0);
  options.add("decay_lr", decay_lr, "see peak_lr").at_least(0);
}

double Schedule::factor(std::int64_t step, std::int64_t total_steps) const {
  if (type != "cosine_decay_with_warmup") {
    if (step < num_warmup_steps) return fraction(step, num_warmup_steps);
    if (type == "constant_with_warmup") return 1;
    return half_cosine(fraction(step - num_warmup_steps, total_steps - num_warmup_steps));
  }
  // A run shorter than the decay shrinks the whole schedule, and the cosine counts from step 0.
  const std::int64_t decay = std::min(num_decay_steps, total_steps);
  const auto warmup = static_cast<std::int64_t>(static_cast<double>(num_warmup_steps) *
                                                fraction(decay, num_decay_steps));
  if (step < warmup) return fraction(step + 1, warmup + 1);
  const double floor = decay_lr / peak_lr;
  return floor + ((1 - floor) * half_cosine(fraction(std::min(step, decay), decay)));
}

}  // namespace sinew
