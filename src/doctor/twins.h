#pragma once

#include <span>
#include <string_view>

#include "device/placement.h"
#include "device/probes.h"

namespace sinew::doctor {

/// A probe's operands as models hold theirs, in float32 whatever the precision.
struct FloatOperands {
  Operands* source;

  at::Tensor operator()(at::IntArrayRef sizes) const { return (*source)(sizes).to(at::kFloat); }
  [[nodiscard]] c10::Device device() const { return source->device(); }
};

/// A call of one of Sinew's own operators.
struct TwinnedOperator {
  std::string_view name;
  /// Whether `--precision` changes it.
  bool has_precision;
  /// Calls the plain twin if `is_plain`.
  at::Tensor (*compute)(const FloatOperands& operands, Precision precision, bool is_plain);
};

std::span<const TwinnedOperator> twinned_operators();

/// Compares the operator, as a model on that placement runs it, with its twin on the CPU in fp32.
ProbeResult probe_twinned(const TwinnedOperator& twinned, const Placement& placement, Pass pass);

/// Compares two clipped steps of training's own AdamW with the plain twin's.
ProbeResult probe_optimizer(c10::Device device);

}  // namespace sinew::doctor
