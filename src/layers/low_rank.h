#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "kernels/frozen_linear.h"
#include "layers/parameters.h"

namespace sinew {

/// PEFT's `init_lora_weights`. Under each, the update starts at zero.
enum class LowRankStart : std::uint8_t { kUsual, kGaussian, kOrthogonal };

/// The name of the module that a weight belongs to.
std::string module_of(const Parameter& weight);

/// Declares `MODULE.lora_A.weight` and `MODULE.lora_B.weight` for an adaptable weight, whose layer
/// applies them from then on. Call it before the set is loaded. `kOrthogonal` needs an even rank.
/// Returns the two.
std::array<Parameter*, 2> add_low_rank(ParameterSet& parameters, Parameter& weight,
                                       std::int64_t rank, double scale,
                                       LowRankStart start = LowRankStart::kUsual);

/// The present values of a weight's update, which it must have, for a product in which the
/// weight's first row is `first`.
kernels::LowRank low_rank_of(const Parameter& weight, std::int64_t first = 0);

/// x times a weight of `parameters`, or some of its rows, plus the bias and the `updates`. In
/// training, a frozen weight takes the product that saves least for the backward pass.
at::Tensor adapted_linear(const ParameterSet& parameters, const at::Tensor& x,
                          const at::Tensor& weight, const at::Tensor& bias,
                          std::span<const kernels::LowRank> updates, Precision precision);

}  // namespace sinew
