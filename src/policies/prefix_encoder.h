#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "device/graph_cache.h"
#include "policies/feature_cache.h"
#include "policies/prefix.h"

namespace sinew {

/// What a VLA's prefix is made from, checked and on the CPU.
struct PrefixInputs {
  /// The cameras that the batch has, and their pictures [B, height, width, 3] as they came.
  std::vector<std::string> cameras;
  std::vector<at::Tensor> pictures;
  /// Cameras that the model masks.
  std::int64_t absent_cameras = 0;
  /// Each sample's token ids, not padded.
  std::vector<std::vector<std::int64_t>> prompts;
  /// Where the samples differ in their cameras or in the size of their pictures: each one's, in
  /// place of the cameras above, and without a prompt. Only training takes these.
  std::vector<PrefixInputs> samples;

  /// The cameras among a policy's `inputs`, without prompts. Fails if the batch has none of them.
  static PrefixInputs of(const Batch& batch, const Features& inputs);
  [[nodiscard]] PrefixInputs sample(std::int64_t index) const;
  /// For each prompt.
  [[nodiscard]] std::vector<CameraCount> camera_counts() const;
  /// Drops further absent cameras without a trace.
  void limit_absent_cameras(std::int64_t most);
};

/// A model's way from raw pictures and prompts to its backbone's keys and values.
struct PrefixStages {
  /// One camera's pictures in 0..1 to [N, size, size, 3], as the vision tower takes them.
  std::function<at::Tensor(const std::string& camera, const at::Tensor&)> prepare;
  /// Those to patches [N, patches, vision width], and those to tokens [N, tokens, width].
  std::function<at::Tensor(const at::Tensor&)> see;
  std::function<at::Tensor(const at::Tensor&)> connect;
  /// `in_buckets` pads the prompts to one of a few lengths, for a graph.
  std::function<PrefixLayout(const PrefixInputs&, bool in_buckets)> lay_out;
  /// From tokens [B, cameras, tokens, width].
  std::function<EncodedPrefix(const at::Tensor&, std::int64_t absent_cameras, const PrefixLayout&)>
      encode;
};

/// The stages of a model that has `see`, `connect`, `lay_out` and `encode`. `fit` makes normalised
/// pictures square. The model and the normalizer must outlive the result.
template <class Model, class Fit>
PrefixStages stages_of(const Model& model, const Normalizer& normalizer, std::int64_t max_tokens,
                       Fit fit) {
  return {.prepare =
              [&normalizer, fit](const std::string& camera, const at::Tensor& pictures) {
                return fit(normalizer.normalize(camera, pictures)).mul(2).sub(1);
              },
          .see = std::bind_front(&Model::see, &model),
          .connect = std::bind_front(&Model::connect, &model),
          .lay_out =
              [&model, max_tokens](const PrefixInputs& inputs, bool in_buckets) {
                return model.lay_out(inputs.prompts, inputs.camera_counts(),
                                     padded_prompt_length(inputs.prompts, max_tokens, in_buckets));
              },
          .encode = std::bind_front(&Model::encode, &model)};
}

/// What decides which stages can be cached, and whether that pays.
struct PrefixCaching {
  /// The parameters of `see`, of `connect`, and of all stages together.
  std::string_view vision;
  std::string_view connector;
  std::string_view backbone;
  /// The values that each of `see`, `connect` and `encode` gives for a whole run.
  std::int64_t patch_values = 0;
  std::int64_t token_values = 0;
  std::int64_t prefix_values = 0;
  /// Whatever the stages depend on beside their weights.
  Digest settings;
};

/// Runs the stages: in training only those that are not cached, and in inference as part of a
/// graph.
class PrefixEncoder {
 public:
  /// The parameters must outlive it.
  PrefixEncoder(const ParameterSet& parameters, PrefixStages stages)
      : parameters_(&parameters), stages_(std::move(stages)) {}

  /// From now on `encode` caches the output of the last stage that is frozen.
  void cache(const FeatureCacheOptions& options, const PrefixCaching& caching);
  [[nodiscard]] EncodedPrefix encode(const PrefixInputs& inputs) const;

  /// Gets the prefix and the `others`, on the device. See `GraphCache::Function`.
  using Sampler = std::function<at::Tensor(const EncodedPrefix&, std::span<const at::Tensor>)>;
  /// A whole inference call, whose result is on the CPU.
  at::Tensor run(const PrefixInputs& inputs, const std::vector<at::Tensor>& others,
                 const Sampler& sampler);

 private:
  enum class Cached : std::uint8_t { kNothing, kPatches, kTokens, kPrefix };

  [[nodiscard]] at::Tensor prepare(const std::string& camera, const at::Tensor& pictures) const;
  [[nodiscard]] at::Tensor computed_tokens(const PrefixInputs& inputs,
                                           std::span<const at::Tensor> pictures) const;
  [[nodiscard]] at::Tensor cached_tokens(const std::string& camera,
                                         const at::Tensor& pictures) const;
  [[nodiscard]] at::Tensor cached_tokens(const PrefixInputs& inputs) const;
  /// For `inputs.samples`: [1, all samples' encoded pictures, tokens, width].
  [[nodiscard]] at::Tensor ragged_tokens(const PrefixInputs& inputs) const;
  [[nodiscard]] EncodedPrefix encode_tokens(const at::Tensor& tokens,
                                            const PrefixInputs& inputs) const;
  [[nodiscard]] EncodedPrefix cached_prefix(const PrefixInputs& inputs) const;

  const ParameterSet* parameters_;
  PrefixStages stages_;
  GraphCache graphs_;
  std::unique_ptr<FeatureCache> cache_;
  Cached cached_ = Cached::kNothing;
};

/// The cameras among `inputs` that a dataset can have.
std::int64_t count_real_cameras(const Features& inputs);

}  // namespace sinew
