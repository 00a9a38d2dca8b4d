#include "layers/precision.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/speedups.h"
#include "device/card.h"
#include "device/probes.h"
#include "device/runtime.h"
#include "kernels/matmul.h"

namespace sinew {
namespace {

/// In narrower products, rounding the operands takes as long as the shorter arithmetic saves.
bool has_wide_product(const ParameterSet& parameters) {
  constexpr std::int64_t kWide = 256;
  return std::ranges::any_of(parameters.all(), [](const Parameter& parameter) {
    return parameter.presence == Presence::kRead && parameter.shape.size() > 1 &&
           parameter.shape[0] >= kWide && parameter.size() >= kWide * parameter.shape[0];
  });
}

bool has_tuned_products(WeightUse use) {
  return enabled(use == WeightUse::kTraining ? Speedup::kFastMatmul : Speedup::kPackWeights);
}

PrecisionChoice fastest_precision(const Arithmetic& arithmetic, const ParameterSet& parameters,
                                  WeightUse use) {
  const auto fp32_since = [](const std::string& reason) {
    return PrecisionChoice{Precision::kFp32, fmt::format("Precision: fp32, since {}.", reason)};
  };
  if (!has_wide_product(parameters)) return fp32_since("the model is too narrow to gain from bf16");
  if (!has_tuned_products(use)) return fp32_since("the tuned products are switched off");
  if (!arithmetic.has_bf16) {
    const bool offers_int8 = arithmetic.is_cpu && use == WeightUse::kInference;
    return fp32_since(
        fmt::format("{} has no fast bf16{}", arithmetic.device,
                    offers_int8 ? "; --precision=int8 is faster and less exact" : ""));
  }
  return {Precision::kBf16,
          fmt::format("Precision: bf16, which is faster than fp32 on {}; --precision=fp32 matches "
                      "the reference.",
                      arithmetic.device)};
}

void check_quantized(std::string_view name, const Arithmetic& arithmetic, WeightUse use) {
  if (use == WeightUse::kTraining) {
    fail_usage(
        "--precision={} is for inference only, as quantised weights have no gradient. Train with "
        "--precision=auto, bf16 or fp32, and run the checkpoint in int8 afterwards.",
        name);
  }
  if (!arithmetic.is_cpu) {
    fail(
        "--precision={} runs only on the CPU, not on {}. Use --precision=auto, or "
        "--policy.device=cpu.",
        name, arithmetic.device);
  }
}

}  // namespace

Arithmetic Arithmetic::of(c10::Device device) {
  if (device.is_cpu()) return {.device = "this CPU", .has_bf16 = kernels::cpu_has_bf16()};
  const Card* card = card_of(device);
  if (card == nullptr) return {.device = device.str(), .is_cpu = false};
  return {.device = card->properties().name,
          .is_cpu = false,
          .has_bf16 = !card->properties().emulates_bf16 && computes_in(device, at::kBFloat16),
          .has_fp16 = computes_in(device, at::kHalf)};
}

PrecisionChoice choose_precision(std::optional<Precision> requested, const Arithmetic& arithmetic,
                                 const ParameterSet& parameters, WeightUse use) {
  if (!requested) return fastest_precision(arithmetic, parameters, use);
  const Precision precision = *requested;
  const std::string_view name = name_of(precision);
  if (is_quantized(precision)) check_quantized(name, arithmetic, use);
  const bool is_lacking = (precision == Precision::kBf16 && !arithmetic.has_bf16) ||
                          (precision == Precision::kFp16 && !arithmetic.has_fp16);
  if (!is_lacking) return {precision, fmt::format("Precision: {}, as --precision asks.", name)};
  if (!arithmetic.is_cpu) {
    fail("--precision={0} is not available, as {1} has no {0} arithmetic. Use --precision={2}.",
         name, arithmetic.device, arithmetic.has_fp16 ? "fp16 or --precision=fp32" : "fp32");
  }
  return {precision,
          fmt::format("Precision: {0}, emulated since {1} has no fast {0}: the numbers of {0}{2}, "
                      "and no more speed than fp32.",
                      name, arithmetic.device,
                      use == WeightUse::kInference ? " and two bytes a weight" : ""),
          /*is_emulated=*/true};
}

void place_in_precision(ParameterSet& parameters, WeightUse use) {
  const std::optional<PrecisionRequest> request = requested_precision();
  if (!request) return;
  const c10::Device device = parameters.placement().device;
  const PrecisionChoice choice =
      choose_precision(request->named, Arithmetic::of(device), parameters, use);
  log::write(choice.is_emulated ? log::Level::kWarning : log::Level::kInfo, choice.explanation);
  parameters.place({.device = device, .precision = choice.precision});
}

}  // namespace sinew
