#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "layers/block.h"
#include "policies/diffusion/config.h"
#include "policies/diffusion/convolution.h"

namespace sinew::diffusion {

class ResidualBlock : public NamedBlock {
 public:
  ResidualBlock(const Scope& scope, const ConvolutionShape& shape, std::int64_t condition_width,
                const UnetConfig& config);

  /// The block's FiLM, from a condition [rows, width] that has been through Mish.
  [[nodiscard]] at::Tensor modulation(const at::Tensor& condition) const {
    return condition_encoder_(condition);
  }
  [[nodiscard]] at::Tensor forward(const at::Tensor& x, const at::Tensor& modulation) const;

 private:
  std::int64_t width_;
  NormedConvolution first_;
  Linear condition_encoder_;
  NormedConvolution second_;
  std::optional<Convolution> shortcut_;
};

/// One tensor [rows, values] for each residual block.
using Modulations = std::vector<at::Tensor>;

/// The modulations of every step of a sampler, for every sample. A block's encoder is linear in
/// Mish of the time and of the observation, so the two parts are computed once each, and added.
struct ModulationTable {
  Modulations of_step;
  Modulations of_sample;

  [[nodiscard]] Modulations at(std::int64_t step) const;
};

/// Diffusion Policy's network (Chi et al., 2023): a U-Net over time, conditioned through FiLM.
class Unet {
 public:
  Unet(const Scope& scope, const UnetConfig& config, std::int64_t action_size,
       std::int64_t observation_width);

  /// For `observation` [B, width] at the noise `levels` [B], which are on the CPU.
  [[nodiscard]] Modulations modulations(const at::Tensor& levels,
                                        const at::Tensor& observation) const;
  /// For every one of `levels` [steps] with every observation.
  [[nodiscard]] ModulationTable modulation_table(const at::Tensor& levels,
                                                 const at::Tensor& observation) const;

  /// Noisy actions [B, horizon, A] to a prediction of that shape, in float32.
  at::Tensor operator()(const at::Tensor& noisy, const Modulations& modulations) const;

 private:
  [[nodiscard]] at::Tensor embed_time(const at::Tensor& levels, c10::Device device) const;
  [[nodiscard]] Modulations modulations_of(const at::Tensor& condition) const;

  std::int64_t time_width_;
  Linear time_in_;
  Linear time_out_;
  /// In pairs: one for each level on the way down, one in the middle, and those on the way up.
  std::vector<ResidualBlock> blocks_;
  std::vector<Convolution> downsamplings_;
  std::vector<Upsampling> upsamplings_;
  std::optional<NormedConvolution> last_;
  std::optional<Convolution> output_;
};

}  // namespace sinew::diffusion
