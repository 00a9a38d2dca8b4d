#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/random.h"
#include "batch/batch.h"

// A batch may come from a file or a request, so access to it is checked. Tensors are float32.
namespace sinew {

/// A policy's random streams for `count` samples of a longer series, from the one at `first` on.
std::vector<Random> sample_streams(std::uint64_t seed, std::string_view purpose, std::int64_t first,
                                   std::int64_t count);

/// The stream of one observation that is given a seed of its own. `sinew predict` with that seed
/// draws the same for its first row, and so do a request to the server and a step of `eval`.
Random call_stream(std::uint64_t seed);

/// The tensor `name` as [B, shape...]. Fails on another shape, NaN or infinity.
at::Tensor values_of(const Batch& batch, const std::string& name, at::IntArrayRef shape);

/// The pictures `name` as [B, height, width, 3]. uint8 stays so, to travel to a device as bytes.
at::Tensor checked_pictures(const Batch& batch, const std::string& name);
/// Those as float32 in 0..1.
at::Tensor to_unit_range(const at::Tensor& pictures);

/// The defaults are pi0.5's.
struct LetterboxStyle {
  /// Otherwise the bars lie at the left and the top.
  bool is_centred = true;
  /// Whether scaled values are limited to 0..1, even if they had been normalised.
  bool clamps = true;
  double bar_value = 0;
  /// Scales [B, 3, height, width]. Null: bilinear without antialiasing, as LeRobot does it.
  at::Tensor (*resize)(const at::Tensor&, std::int64_t height, std::int64_t width) = nullptr;
};

/// Scales pictures [B, height, width, 3] by one ratio to fit [B, size, size, 3], and adds bars.
at::Tensor letterbox(const at::Tensor& pictures, std::int64_t size,
                     const LetterboxStyle& style = {});

/// [B, shape...] of normal draws, each sample's from its own stream.
at::Tensor normal_draws(std::span<Random> streams, at::IntArrayRef shape);
/// The batch's tensor `name` as in `values_of`, or else such draws.
at::Tensor given_or_normal(const Batch& batch, const std::string& name, at::IntArrayRef shape,
                           std::span<Random> streams);

/// In a batch that is a part of a step: how many actions lie within the episode, on average over
/// the step's samples. It is [B], of equal values.
inline constexpr const char* kMeanValidActions = "action_mean_valid";

/// What a sum over the actions that `action_is_pad` does not mark is divided by: their number or,
/// in a part of a step, that part's share by samples of the step's number.
double valid_action_count(const Batch& batch);

/// The mean of `errors` [B * D, steps], D rows per sample, over the steps that the batch's
/// `action_is_pad` does not mark.
at::Tensor mean_within_episodes(const at::Tensor& errors, const Batch& batch);

/// Fails if the instruction `task` gave a token that the model does not embed.
void check_token_ids(std::span<const std::int64_t> ids, std::int64_t vocabulary,
                     std::string_view task);

/// A policy's final actions, on the CPU, made contiguous. Fails on NaN or infinity.
at::Tensor checked_actions(const at::Tensor& actions);

}  // namespace sinew
