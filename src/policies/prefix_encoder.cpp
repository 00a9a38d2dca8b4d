#include "policies/prefix_encoder.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "batch/mixed.h"
#include "policies/inputs.h"
#include "policies/policy_features.h"

namespace sinew {
namespace {

/// For a batch whose samples all have the same cameras.
PrefixInputs of_alike(const Batch& batch, const Features& cameras) {
  PrefixInputs result;
  for (const Feature& camera : cameras) {
    if (!batch.contains(camera.name)) continue;
    result.cameras.push_back(camera.name);
    result.pictures.push_back(checked_pictures(batch, camera.name));
  }
  if (result.cameras.empty()) fail("The input has none of the cameras {}.", feature_names(cameras));
  result.absent_cameras = std::ssize(cameras) - std::ssize(result.cameras);
  return result;
}

}  // namespace

PrefixInputs PrefixInputs::of(const Batch& batch, const Features& inputs) {
  const Features cameras = features_of_type(inputs, FeatureType::kVisual);
  if (!batch.contains(kPackedPictures)) return of_alike(batch, cameras);
  PrefixInputs result;
  for (std::int64_t row = 0; row < batch.size(); ++row) {
    Batch one{.task = {batch.task[row]}};
    for (const Feature& camera : cameras) {
      const at::Tensor picture = pictures_of(batch, camera.name, row);
      if (picture.defined()) one.tensors[camera.name] = picture.unsqueeze(0);
    }
    result.samples.push_back(of_alike(one, cameras));
  }
  return result;
}

PrefixInputs PrefixInputs::sample(std::int64_t index) const {
  if (!samples.empty()) {
    PrefixInputs own = samples[index];
    own.prompts = {prompts[index]};
    return own;
  }
  PrefixInputs one{
      .cameras = cameras, .absent_cameras = absent_cameras, .prompts = {prompts[index]}};
  for (const at::Tensor& camera : pictures) one.pictures.push_back(camera.narrow(0, index, 1));
  return one;
}

std::vector<CameraCount> PrefixInputs::camera_counts() const {
  std::vector<CameraCount> counts;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const PrefixInputs& own = samples.empty() ? *this : samples[i];
    counts.push_back({.seen = std::ssize(own.cameras), .absent = own.absent_cameras});
  }
  return counts;
}

void PrefixInputs::limit_absent_cameras(std::int64_t most) {
  absent_cameras = std::min(absent_cameras, most);
  for (PrefixInputs& own : samples) own.absent_cameras = std::min(own.absent_cameras, most);
}

void PrefixEncoder::cache(const FeatureCacheOptions& options, const PrefixCaching& caching) {
  constexpr std::int64_t kBytes = sizeof(float);
  const auto open = [&](Cached cached, std::initializer_list<std::string_view> prefixes) {
    cache_ =
        FeatureCache::open(options, *parameters_, prefixes,
                           Digest(caching.settings).add(std::to_string(static_cast<int>(cached))));
    cached_ = cache_ ? cached : Cached::kNothing;
    return cache_ != nullptr;
  };
  // A prefix is five to ten times the size of its pictures' tokens. That pays only where all fit,
  // and not on a card, which computes one about as fast as it could be sent.
  // In a bucket, a sample's length would depend on its batch.
  // Opening hashes the whole backbone, so it comes after what can be ruled out without it.
  const std::int64_t prefix_bytes = caching.prefix_values * kBytes;
  if (parameters_->placement().device.is_cpu() && !pads_to_buckets(/*in_graph=*/false) &&
      prefix_bytes <= options.most_bytes() && open(Cached::kPrefix, {caching.backbone}) &&
      prefix_bytes <= cache_->capacity()) {
    cache_->announce("the frozen backbone's keys and values", prefix_bytes);
  } else if (open(Cached::kTokens, {caching.vision, caching.connector})) {
    cache_->announce("the frozen vision tower's tokens", caching.token_values * kBytes);
  } else if (open(Cached::kPatches, {caching.vision})) {
    cache_->announce("the frozen vision tower's output", caching.patch_values * kBytes);
  }
}

at::Tensor PrefixEncoder::prepare(const std::string& camera, const at::Tensor& pictures) const {
  return stages_.prepare(camera,
                         to_unit_range(to_device(pictures, parameters_->placement().device)));
}

at::Tensor PrefixEncoder::computed_tokens(const PrefixInputs& inputs,
                                          std::span<const at::Tensor> pictures) const {
  std::vector<at::Tensor> prepared;
  prepared.reserve(pictures.size());
  for (std::size_t i = 0; i < pictures.size(); ++i) {
    prepared.push_back(prepare(inputs.cameras[i], pictures[i]));
  }
  return stages_.connect(stages_.see(at::stack(prepared, 1).flatten(0, 1)))
      .unflatten(0, {-1, std::ssize(prepared)});
}

at::Tensor PrefixEncoder::cached_tokens(const std::string& camera,
                                        const at::Tensor& pictures) const {
  const bool holds_tokens = cached_ == Cached::kTokens;
  const at::Tensor found = cache_->per_picture(pictures, camera, [&](const at::Tensor& missing) {
    const at::Tensor patches = stages_.see(prepare(camera, missing));
    return holds_tokens ? stages_.connect(patches) : patches;
  });
  return holds_tokens ? found : stages_.connect(found);
}

at::Tensor PrefixEncoder::cached_tokens(const PrefixInputs& inputs) const {
  std::vector<at::Tensor> tokens;
  tokens.reserve(inputs.pictures.size());
  for (std::size_t i = 0; i < inputs.pictures.size(); ++i) {
    tokens.push_back(cached_tokens(inputs.cameras[i], inputs.pictures[i]));
  }
  return at::stack(tokens, 1);
}

// Pictures of one camera and size are prepared together, and all pass the vision tower in one call.
at::Tensor PrefixEncoder::ragged_tokens(const PrefixInputs& inputs) const {
  struct Alike {
    std::vector<at::Tensor> pictures;
    std::vector<std::int64_t> places;
  };
  std::map<std::tuple<std::string, std::int64_t, std::int64_t>, Alike> groups;
  std::int64_t places = 0;
  for (const PrefixInputs& own : inputs.samples) {
    for (std::int64_t i = 0; i < std::ssize(own.pictures); ++i) {
      Alike& group = groups[{own.cameras[i], own.pictures[i].size(1), own.pictures[i].size(2)}];
      group.pictures.push_back(own.pictures[i]);
      group.places.push_back(places + i);
    }
    places += std::ssize(own.pictures) + masked_cameras(own.absent_cameras);
  }
  // Nothing attends to a masked camera, so the first picture's tokens can stand for it.
  std::vector<std::int64_t> order(places, 0);
  std::int64_t next = 0;
  std::vector<at::Tensor> parts;
  for (const auto& [key, group] : groups) {
    const at::Tensor pictures = at::cat(group.pictures);
    const std::string& camera = std::get<0>(key);
    parts.push_back(cache_ ? cached_tokens(camera, pictures) : prepare(camera, pictures));
    for (const std::int64_t place : group.places) order[place] = next++;
  }
  const at::Tensor tokens = cache_ ? at::cat(parts) : stages_.connect(stages_.see(at::cat(parts)));
  return tokens.index_select(0, to_device(at::tensor(order), tokens.device())).unsqueeze(0);
}

EncodedPrefix PrefixEncoder::encode_tokens(const at::Tensor& tokens,
                                           const PrefixInputs& inputs) const {
  return stages_.encode(tokens, inputs.absent_cameras,
                        stages_.lay_out(inputs, false).to(tokens.device()));
}

EncodedPrefix PrefixEncoder::cached_prefix(const PrefixInputs& inputs) const {
  std::vector<Digest> keys(inputs.prompts.size());
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    const PrefixInputs one = inputs.sample(i);
    keys[i].add(fmt::format("{} {} {}", one.cameras, one.absent_cameras, one.prompts[0]));
    for (const at::Tensor& camera : one.pictures) keys[i].add(camera[0]);
  }
  const std::vector<at::Tensor> samples =
      cache_->get(keys, [&](std::span<const std::int64_t> missing) {
        std::vector<at::Tensor> computed;
        for (const std::int64_t i : missing) {
          const PrefixInputs one = inputs.sample(i);
          computed.push_back(
              split_by_sample(encode_tokens(computed_tokens(one, one.pictures), one).layers)
                  .front());
        }
        return computed;
      });
  const PrefixLayout layout = stages_.lay_out(inputs, false);
  return {.layers = join_samples(samples, layout.sequences), .lengths = layout.lengths};
}

EncodedPrefix PrefixEncoder::encode(const PrefixInputs& inputs) const {
  if (cached_ == Cached::kPrefix) return cached_prefix(inputs);
  if (!inputs.samples.empty()) return encode_tokens(ragged_tokens(inputs), inputs);
  return encode_tokens(cache_ ? cached_tokens(inputs) : computed_tokens(inputs, inputs.pictures),
                       inputs);
}

at::Tensor PrefixEncoder::run(const PrefixInputs& inputs, const std::vector<at::Tensor>& others,
                              const Sampler& sampler) {
  if (!inputs.samples.empty()) fail("Samples with different cameras must be predicted apart.");
  const c10::Device device = parameters_->placement().device;
  const PrefixLayout layout = stages_.lay_out(inputs, replays_graphs(device));
  GraphCall call{.device = device,
                 .has_constant_weights = parameters_->is_constant(),
                 .inputs = layout.tensors(),
                 .key = layout.sequences.starts};
  call.inputs.insert(call.inputs.end(), others.begin(), others.end());
  call.inputs.insert(call.inputs.end(), inputs.pictures.begin(), inputs.pictures.end());
  // Each camera has its own normalisation.
  for (const std::string& camera : inputs.cameras) {
    call.key.insert(call.key.end(), camera.begin(), camera.end());
  }
  return graphs_.run(call, [&](std::span<const at::Tensor> tensors) {
    const at::Tensor tokens = computed_tokens(inputs, tensors.last(inputs.pictures.size()));
    return sampler(stages_.encode(tokens, inputs.absent_cameras, layout.with(tensors)),
                   tensors.subspan(PrefixLayout::kTensorCount, others.size()));
  });
}

std::int64_t count_real_cameras(const Features& inputs) {
  return std::ranges::count_if(inputs, [](const Feature& input) {
    return input.is_camera() && !is_placeholder_camera(input);
  });
}

}  // namespace sinew
