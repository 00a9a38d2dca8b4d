#include "policies/inputs.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/error.h"
#include "batch/features.h"
#include "device/transfer.h"
#include "policies/non_finite.h"

namespace sinew {

std::vector<Random> sample_streams(std::uint64_t seed, std::string_view purpose, std::int64_t first,
                                   std::int64_t count) {
  std::vector<Random> streams;
  streams.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) streams.emplace_back(seed, purpose, 0, first + i);
  return streams;
}

Random call_stream(std::uint64_t seed) { return {seed, "predict"}; }

at::Tensor values_of(const Batch& batch, const std::string& name, at::IntArrayRef shape) {
  at::Tensor values = batch.at(name).to(at::kFloat);
  std::vector<std::int64_t> expected = shape.vec();
  expected.insert(expected.begin(), batch.size());
  // A feature of one value may come without an axis of its own.
  if (expected.back() == 1 && values.dim() + 1 == std::ssize(expected))
    values = values.unsqueeze(-1);
  if (values.sizes() != at::IntArrayRef(expected)) {
    fail("\"{}\" has the shape {}, where this policy and {} instructions need {}.", name,
         batch.at(name).sizes().vec(), batch.size(), expected);
  }
  if (const at::Tensor finite = values.isfinite(); !finite.all().item<bool>()) {
    fail("\"{}\" holds NaN or infinity in sample {}. Correct or leave out that sample.", name,
         finite.logical_not().nonzero()[0][0].item<std::int64_t>());
  }
  return values;
}

at::Tensor checked_pictures(const Batch& batch, const std::string& name) {
  const at::Tensor& pictures = batch.at(name);
  if (pictures.dim() != 4 || pictures.size(0) != batch.size() || pictures.size(3) != 3 ||
      pictures.numel() == 0) {
    fail("\"{}\" has the shape {}. Pictures must be [{}, height, width, 3]: channels last.", name,
         pictures.sizes().vec(), batch.size());
  }
  if (pictures.scalar_type() == at::kByte) return pictures;
  if (!pictures.is_floating_point() || !(pictures.ge(0) & pictures.le(1)).all().item<bool>()) {
    fail("\"{}\" must be uint8, or real numbers from 0 to 1. Convert it to uint8.", name);
  }
  return pictures.to(at::kFloat);
}

at::Tensor to_unit_range(const at::Tensor& pictures) {
  return pictures.scalar_type() == at::kByte ? pictures.to(at::kFloat).div_(255) : pictures;
}

at::Tensor letterbox(const at::Tensor& pictures, std::int64_t size, const LetterboxStyle& style) {
  if (pictures.size(1) == size && pictures.size(2) == size) return pictures;
  const double ratio =
      static_cast<double>(std::max(pictures.size(1), pictures.size(2))) / static_cast<double>(size);
  const auto scaled = [&](int axis) {
    return std::max<std::int64_t>(
        static_cast<std::int64_t>(static_cast<double>(pictures.size(axis)) / ratio), 1);
  };
  const std::int64_t height = scaled(1);
  const std::int64_t width = scaled(2);
  const at::Tensor planes = pictures.permute({0, 3, 1, 2});
  const at::Tensor resized =
      (style.resize != nullptr
           ? style.resize(planes, height, width)
           : at::upsample_bilinear2d(planes, {height, width}, /*align_corners=*/false))
          .permute({0, 2, 3, 1});
  const std::int64_t sides = style.is_centred ? 2 : 1;
  const std::int64_t left = (size - width) / sides;
  const std::int64_t top = (size - height) / sides;
  return at::constant_pad_nd(style.clamps ? resized.clamp(0, 1) : resized,
                             {0, 0, left, size - width - left, top, size - height - top},
                             style.bar_value);
}

at::Tensor normal_draws(std::span<Random> streams, at::IntArrayRef shape) {
  const std::int64_t count = c10::multiply_integers(shape);
  const at::Tensor draws = at::empty({std::ssize(streams), count}, at::kFloat);
  const std::span<float> values(draws.mutable_data_ptr<float>(), draws.numel());
  for (std::size_t i = 0; i < streams.size(); ++i) {
    streams[i].fill_normal(values.subspan(i * count, count));
  }
  return draws.unflatten(1, shape);
}

at::Tensor given_or_normal(const Batch& batch, const std::string& name, at::IntArrayRef shape,
                           std::span<Random> streams) {
  return batch.contains(name) ? values_of(batch, name, shape) : normal_draws(streams, shape);
}

double valid_action_count(const Batch& batch) {
  if (batch.contains(kMeanValidActions)) return batch.at(kMeanValidActions).sum().item<double>();
  return std::max(batch.at(kActionIsPad).eq(0).sum().item<double>(), 1.0);
}

at::Tensor mean_within_episodes(const at::Tensor& errors, const Batch& batch) {
  const std::int64_t draws = errors.size(0) / batch.size();
  const at::Tensor counts =
      values_of(batch, kActionIsPad, {errors.size(1)}).eq(0).repeat_interleave(draws, 0);
  const double count = valid_action_count(batch) * static_cast<double>(draws);
  return (errors * to_device(counts / count, errors.device())).sum();
}

void check_token_ids(std::span<const std::int64_t> ids, std::int64_t vocabulary,
                     std::string_view task) {
  if (std::ranges::all_of(ids, [vocabulary](std::int64_t id) { return id < vocabulary; })) return;
  fail(
      "The instruction \"{}\" has a token for which the model has no embedding. Remove special "
      "tokens such as <image> from it, and check --policy.tokenizer.",
      task);
}

at::Tensor checked_actions(const at::Tensor& actions) {
  if (!actions.isfinite().all().item<bool>()) throw NonFiniteActions(actions);
  return actions.contiguous();
}

}  // namespace sinew
