#include "train/speedup_verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/median.h"

namespace sinew {
namespace {

/// Multiples of the gradients' tolerance: a loss is a mean of many terms, and one tensor may be
/// worse than all together.
constexpr double kLossShare = 0.1;
constexpr double kOneTensorShare = 10;
constexpr double kExcusedRepetitions = 4;

}  // namespace

TrialChange TrialChange::between(const Trial& first, const Trial& second) {
  return {.is_comparable = first.compared_step == second.compared_step,
          .loss = first.loss == second.loss ? 0 : std::abs((second.loss / first.loss) - 1),
          .gradients = first.gradients.difference_to(second.gradients),
          .weights = first.weights_after.difference_to(second.weights_after),
          .update_norm = first.weights_after.difference_to(first.weights_before).distance};
}

double rounding_tolerance(Precision precision) {
  if (precision == Precision::kFp32) return 1e-3;
  return precision == Precision::kFp16 ? 3e-2 : 1e-1;
}

std::string find_excess(const TrialChange& change, const Allowance& allowance,
                        const TrialChange& repetition) {
  if (allowance.fidelity == Fidelity::kApproximate || change.is_none()) return "";
  const bool is_exact = allowance.fidelity == Fidelity::kBitExact;
  if (is_exact && repetition.is_none()) return "it should change no bit";
  const double tolerance = is_exact ? 0 : allowance.tolerance;
  std::string excess;
  const auto check = [&](std::string_view what, double found, double allowed, double repeated) {
    allowed = std::max(allowed, kExcusedRepetitions * repeated);
    if (found <= allowed || !excess.empty()) return;
    excess = fmt::format("{} changes by {:.1e}, and {:.1e} is allowed", what, found, allowed);
  };
  // A loss is one rounded number, which may repeat by chance where the gradients do not.
  check("the loss", change.loss, kLossShare * tolerance,
        std::max<double>(repetition.loss, is_exact ? std::numeric_limits<float>::epsilon() : 0));
  check("the gradient", change.gradients.relative(), tolerance, repetition.gradients.relative());
  check("the gradient of " + change.gradients.worst_name, change.gradients.worst,
        kOneTensorShare * tolerance, repetition.gradients.worst);
  if (allowance.covers_weights) {
    // A small update is itself rounded to the weight's last bit.
    const double last_bits = std::numeric_limits<float>::epsilon() * change.weights.norm;
    check("the update", change.relative_update(), tolerance + (last_bits / change.update_norm),
          repetition.relative_update());
  }
  return excess;
}

TimeChange TimeChange::between(std::vector<double> on_s, std::vector<double> off_s) {
  constexpr std::size_t kFewestSteps = 3;
  std::ranges::sort(on_s);
  std::ranges::sort(off_s);
  return {.on_s = median_of_sorted(on_s),
          .off_s = median_of_sorted(off_s),
          .is_clear = std::min(on_s.size(), off_s.size()) >= kFewestSteps &&
                      (on_s.back() < off_s.front() || off_s.back() < on_s.front())};
}

bool TimeChange::exceeds(const TimeChange& other) const {
  return std::abs(std::log(off_s / on_s)) > std::abs(std::log(other.off_s / other.on_s));
}

}  // namespace sinew
