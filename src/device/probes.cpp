#include "device/probes.h"

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/autograd/autograd.h>

#include <atomic>
#include <future>
#include <utility>

#include "base/log.h"

namespace sinew {
namespace {

using Status = ProbeResult::Status;

std::atomic<int> probe_generation = 0;

/// As a share of the largest value. Float32's admits the TF32 that a user may ask for.
double tolerance_of(at::ScalarType type) {
  if (type == at::kBFloat16) return 0.05;
  return type == at::kHalf ? 0.01 : 0.005;
}

/// Multiples of 1/16 in no short cycle, of which up to 33 in a row differ.
at::Tensor pattern(at::IntArrayRef sizes, std::int64_t variant) {
  const at::Tensor index = at::arange(c10::multiply_integers(sizes), at::kLong) + (5 * variant);
  const at::Tensor steps = (index * 7) + index.div(33, "floor").square();
  return ((steps.remainder(33) - 16).to(at::kFloat) / 16).view(sizes);
}

/// The result and then the gradients, as float32 on the CPU.
std::vector<at::Tensor> outcome_of(const Computation& computation, Operands operands, Pass pass) {
  const at::AutoGradMode gradients(pass == Pass::kBackward);
  const at::Tensor result = computation(operands);
  std::vector<at::Tensor> outcome{result};
  if (pass == Pass::kBackward) {
    const at::Tensor incoming =
        pattern(result.sizes(), 1).to(result.scalar_type()).to(result.device());
    const auto found = torch::autograd::grad({result}, operands.made(), {incoming});
    outcome.insert(outcome.end(), found.begin(), found.end());
  }
  for (at::Tensor& tensor : outcome) tensor = tensor.detach().cpu().to(at::kFloat);
  return outcome;
}

ProbeResult compare(const at::Tensor& got, const at::Tensor& wanted, std::string_view what,
                    at::ScalarType type) {
  if (got.sizes() != wanted.sizes()) {
    return {Status::kWrong,
            fmt::format("{} has the shape [{}], not [{}]", what, fmt::join(got.sizes(), ", "),
                        fmt::join(wanted.sizes(), ", "))};
  }
  const auto largest = wanted.abs().max().item<double>();
  const auto error = (got - wanted).abs().max().item<double>();
  if (error <= tolerance_of(type) * largest) return {};
  return {Status::kWrong,
          fmt::format("{} differs from the CPU's by {:.3g}, among values up to {:.3g}", what, error,
                      largest)};
}

}  // namespace

at::Tensor Operands::operator()(at::IntArrayRef sizes) {
  at::Tensor operand = pattern(sizes, std::ssize(made_)).to(type_).to(device_);
  return made_.emplace_back(operand.requires_grad_(pass_ == Pass::kBackward));
}

ProbeResult probe(c10::Device device, at::ScalarType type, Pass pass,
                  const Computation& computation) {
  try {
    const auto got = outcome_of(computation, {device, type, pass}, pass);
    const auto wanted = outcome_of(computation, Operands(pass), pass);
    for (std::size_t i = 0; i < got.size(); ++i) {
      ProbeResult result = compare(got[i], wanted[i], i == 0 ? "the result" : "a gradient", type);
      if (!result.has_passed()) return result;
    }
    return {};
  } catch (const c10::Error& error) {
    return {Status::kRaised, error.msg()};
  } catch (const std::exception& error) {
    return {Status::kRaised, error.what()};
  }
}

ProbeResult probe_type(c10::Device device, at::ScalarType type) {
  return probe(device, type, Pass::kForward, [](Operands& operands) {
    const at::Tensor left = operands({24, 32});
    const at::Tensor right = operands({32, 16});
    return left.mm(right) + right[0];
  });
}

bool RememberedProbes::passes(c10::Device device, at::ScalarType type, Pass pass,
                              const std::function<ProbeResult()>& run) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(generation_, probe_generation) != probe_generation) verdicts_.clear();
  const auto [verdict, is_new] =
      verdicts_.try_emplace({device.type(), device.index(), type, pass}, false);
  if (!is_new) return verdict->second;
  const auto run_on_card = [&] {
    // A new thread starts on the first card, which may be another rank's.
    c10::impl::VirtualGuardImpl(device.type()).setDevice(device);
    return run();
  };
  // The caller may be within a model, whose hooks, profiler and graph belong to its thread.
  const ProbeResult result = std::async(std::launch::async, run_on_card).get();
  if (!result.has_passed()) {
    // To lack a kernel is ordinary. To get it wrong is not.
    log::write(result.status == Status::kWrong ? log::Level::kWarning : log::Level::kDebug,
               fmt::format("{} is not used for {} on {}: {}", subject_,
                           c10::getDtypeNames(type).first, device.str(), result.detail));
  }
  return verdict->second = result.has_passed();
}

void forget_probes() { ++probe_generation; }

bool computes_in(c10::Device device, at::ScalarType type) {
  static RememberedProbes probes("The card's arithmetic");
  return probes.passes(device, type, Pass::kForward, [&] { return probe_type(device, type); });
}

}  // namespace sinew
