#include "policies/diffusion/unet.h"

#include <ATen/ATen.h>

#include <cmath>

#include "device/transfer.h"

namespace sinew::diffusion {

ResidualBlock::ResidualBlock(const Scope& scope, const ConvolutionShape& shape,
                             std::int64_t condition_width, const UnetConfig& config)
    : NamedBlock(scope),
      width_(shape.outputs),
      first_(scope / "conv1", shape, config.n_groups),
      condition_encoder_(scope / "cond_encoder" / 1, condition_width,
                         config.use_film_scale_modulation ? 2 * width_ : width_,
                         torch_layer(condition_width, /*sensitive=*/true)),
      second_(scope / "conv2", {width_, width_, shape.kernel}, config.n_groups) {
  if (shape.inputs != width_) {
    shortcut_.emplace(
        scope / "residual_conv",
        ConvolutionShape{.inputs = shape.inputs, .outputs = width_, .sensitive = shape.sensitive});
  }
}

at::Tensor ResidualBlock::forward(const at::Tensor& x, const at::Tensor& modulation) const {
  kernels::Film film{.shift = modulation};
  if (modulation.size(1) != width_) {
    const std::vector<at::Tensor> halves = modulation.chunk(2, 1);
    film = {.scale = halves[0], .shift = halves[1]};
  }
  return second_(first_(x, film)) + (shortcut_ ? (*shortcut_)(x) : x);
}

Modulations ModulationTable::at(std::int64_t step) const {
  Modulations sums = of_sample;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = sums[i] + of_step[i][step];
  return sums;
}

Unet::Unet(const Scope& scope, const UnetConfig& config, std::int64_t action_size,
           std::int64_t observation_width)
    : time_width_(config.diffusion_step_embed_dim),
      time_in_(scope / "diffusion_step_encoder" / 1, time_width_, 4 * time_width_,
               torch_layer(time_width_, /*sensitive=*/true)),
      time_out_(scope / "diffusion_step_encoder" / 3, 4 * time_width_, time_width_,
                torch_layer(4 * time_width_, /*sensitive=*/true)) {
  const auto add_pair = [&](const Scope& pair, std::int64_t inputs, std::int64_t width) {
    for (const std::int64_t i : {0, 1}) {
      const ConvolutionShape shape{.inputs = i == 0 ? inputs : width,
                                   .outputs = width,
                                   .kernel = config.kernel_size,
                                   .sensitive = blocks_.empty()};
      blocks_.emplace_back(pair / i, shape, time_width_ + observation_width, config);
    }
  };
  const std::vector<std::int64_t>& widths = config.down_dims;
  const std::int64_t deepest = std::ssize(widths) - 1;
  for (std::int64_t level = 0; level <= deepest; ++level) {
    const Scope down = scope / "down_modules" / level;
    add_pair(down, level == 0 ? action_size : widths[level - 1], widths[level]);
    if (level == deepest) break;
    downsamplings_.emplace_back(
        down / 2, ConvolutionShape{widths[level], widths[level], /*kernel=*/3, /*stride=*/2});
  }
  add_pair(scope / "mid_modules", widths.back(), widths.back());
  for (std::int64_t level = deepest; level > 0; --level) {
    const Scope up = scope / "up_modules" / (deepest - level);
    add_pair(up, 2 * widths[level], widths[level - 1]);
    upsamplings_.emplace_back(up / 2, widths[level - 1]);
  }
  last_.emplace(scope / "final_conv" / 0,
                ConvolutionShape{widths[0], widths[0], config.kernel_size}, kLastNormGroups);
  output_.emplace(scope / "final_conv" / 1,
                  ConvolutionShape{.inputs = widths[0], .outputs = action_size, .sensitive = true});
}

at::Tensor Unet::embed_time(const at::Tensor& levels, c10::Device device) const {
  constexpr double kLongestPeriod = 10000;
  const std::int64_t half = time_width_ / 2;
  const double decay = std::log(kLongestPeriod) / static_cast<double>(half - 1);
  const at::Tensor angles = levels.unsqueeze(1) * (at::arange(half, at::kFloat) * -decay).exp();
  return time_out_(at::mish(time_in_(to_device(at::cat({angles.sin(), angles.cos()}, 1), device))));
}

Modulations Unet::modulations_of(const at::Tensor& condition) const {
  const at::Tensor activated = at::mish(condition);
  Modulations each;
  each.reserve(blocks_.size());
  for (const ResidualBlock& block : blocks_) each.push_back(block.modulation(activated));
  return each;
}

Modulations Unet::modulations(const at::Tensor& levels, const at::Tensor& observation) const {
  return modulations_of(at::cat({embed_time(levels, observation.device()), observation}, 1));
}

ModulationTable Unet::modulation_table(const at::Tensor& levels,
                                       const at::Tensor& observation) const {
  // Mish keeps zeros. The row of them between the two parts gives the bias, which both hold.
  const std::int64_t steps = levels.size(0);
  const at::Tensor times =
      at::constant_pad_nd(embed_time(levels, observation.device()), {0, observation.size(1), 0, 1});
  const at::Tensor samples = at::constant_pad_nd(observation, {time_width_, 0});
  ModulationTable table;
  for (const at::Tensor& rows : modulations_of(at::cat({times, samples}))) {
    table.of_step.push_back(rows.narrow(0, 0, steps));
    table.of_sample.push_back(rows.slice(0, steps + 1) - rows[steps]);
  }
  return table;
}

at::Tensor Unet::operator()(const at::Tensor& noisy, const Modulations& modulations) const {
  at::Tensor x = noisy;
  std::size_t next = 0;
  const auto run_pair = [&] {
    for (const std::size_t end = next + 2; next < end; ++next) {
      x = run_block(blocks_[next], x, modulations[next]);
    }
  };
  // As in the reference, nothing skips across the first level.
  std::vector<at::Tensor> skipped;
  run_pair();
  for (const Convolution& downsample : downsamplings_) {
    x = downsample(x).to(at::kFloat);
    run_pair();
    skipped.push_back(x);
  }
  run_pair();
  for (const Upsampling& upsample : upsamplings_) {
    x = at::cat({x, skipped.back()}, 2);
    skipped.pop_back();
    run_pair();
    x = upsample(x);
  }
  return (*output_)((*last_)(x));
}

}  // namespace sinew::diffusion
