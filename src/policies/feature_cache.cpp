#include "policies/feature_cache.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/log.h"
#include "base/progress.h"
#include "base/speedup_record.h"
#include "base/system.h"
#include "device/card.h"
#include "device/rehearsal.h"
#include "storage/hub_cache.h"

namespace sinew {
namespace {

constexpr std::int64_t kMegabyte = 1'000'000;

/// How this process computes. A rebuilt program may compute differently under the same version.
Digest arithmetic_digest(const Placement& placement) {
  const fs::path program = "/proc/self/exe";
  const Card* card = card_of(placement.device);
  Digest digest;
  digest.add(fmt::format("{} {} {} {} {}", version(), fs::file_size(program),
                         fs::last_write_time(program).time_since_epoch().count(),
                         card != nullptr ? card->properties().name : cpu_name(),
                         static_cast<int>(placement.precision)));
  for (std::size_t i = 0; i < kSpeedupCount; ++i) {
    digest.add(enabled(static_cast<Speedup>(i)) ? "on" : "off");
  }
  return digest;
}

}  // namespace

void FeatureCacheOptions::describe(Options& options) {
  constexpr double kLargest = 1e9;
  options.add("memory_mb", memory_mb, "memory for the output of frozen layers")
      .at_least(0)
      .at_most(kLargest);
  options.add("disk_mb", disk_mb, "disk space for it, shared by all runs; 0 writes no file")
      .at_least(0)
      .at_most(kLargest);
  options.add("dir", dir, "its folder; by default sinew/features in the user's cache folder");
}

std::int64_t FeatureCacheOptions::most_bytes() const {
  return std::max(memory_mb, disk_mb) * kMegabyte;
}

Digest picture_normalization(const Normalizer& normalizer, const Features& inputs) {
  // Every mode is affine in each channel, so black and white show all of it.
  const at::Tensor black_and_white = at::arange(2, at::kFloat).unsqueeze(1).repeat({1, 3});
  Digest digest;
  for (const Feature& camera : features_of_type(inputs, FeatureType::kVisual)) {
    digest.add(camera.name).add(normalizer.normalize(camera.name, black_and_white));
  }
  return digest;
}

std::unique_ptr<FeatureCache> FeatureCache::open(const FeatureCacheOptions& options,
                                                 const ParameterSet& parameters,
                                                 std::initializer_list<std::string_view> prefixes,
                                                 const Digest& settings) {
  if (!enabled(Speedup::kFeatureCache)) return nullptr;
  if (options.most_bytes() == 0) {
    note_stepped_aside(Speedup::kFeatureCache, "--feature_cache.* gives it no room");
    return nullptr;
  }
  std::vector<const Parameter*> read;
  for (const Parameter& parameter : parameters.all()) {
    const auto holds_it = [&](std::string_view prefix) {
      return parameter.name.starts_with(prefix);
    };
    if (parameter.presence != Presence::kRead || std::ranges::none_of(prefixes, holds_it)) continue;
    if (parameter.trainable) {
      note_stepped_aside(Speedup::kFeatureCache,
                         "the layers that see the pictures are being trained");
      return nullptr;
    }
    read.push_back(&parameter);
  }
  Digest producer = arithmetic_digest(parameters.placement()).add(settings);
  if (is_rehearsing()) read.clear();
  for (const Parameter* parameter : read) {
    parameter->use([&](const at::Tensor& value) {
      producer.add(parameter->name).add(value);
      return at::Tensor();
    });
  }
  note_applied(Speedup::kFeatureCache);
  return std::unique_ptr<FeatureCache>(
      new FeatureCache(options, parameters.placement().device, producer));
}

FeatureCache::FeatureCache(const FeatureCacheOptions& options, c10::Device device,
                           const Digest& producer)
    : device_(device),
      producer_(producer),
      folder_(options.dir.empty() ? user_cache_folder() / "sinew" / "features" : options.dir),
      files_(folder_, options.disk_mb * kMegabyte),
      memory_budget_(std::min(options.memory_mb * kMegabyte, available_memory_bytes() / 4)) {}

std::int64_t FeatureCache::capacity() const { return std::max(memory_budget_, files_.budget()); }

void FeatureCache::announce(std::string_view what, std::int64_t bytes_needed) const {
  const auto text = [](std::int64_t bytes) { return format_bytes(static_cast<double>(bytes)); };
  log::info("Caching {}, about {}: up to {} in memory{}.{}", what, text(bytes_needed),
            text(memory_budget_),
            files_.budget() > 0 ? fmt::format(" and {} in {}", text(files_.budget()), folder_) : "",
            bytes_needed > capacity()
                ? " The rest is computed in every epoch, unless you raise --feature_cache.disk_mb."
                : "");
}

void FeatureCache::keep_in_memory(const Digest& key, const at::Tensor& values) {
  const auto bytes = static_cast<std::int64_t>(values.nbytes());
  if (memory_used_ + bytes > memory_budget_) return;
  // A copy, since `values` may be a slice of something larger, or pinned.
  const at::Tensor copy = at::empty(values.sizes(), values.scalar_type()).copy_(values);
  if (!memory_.emplace(key, copy).second) return;
  memory_used_ += bytes;
  if (is_rehearsing()) Rehearsal::note_cached(copy.const_data_ptr(), memory_budget_);
}

at::Tensor FeatureCache::find(const Digest& key) {
  if (const auto found = memory_.find(key); found != memory_.end()) return found->second;
  at::Tensor values = files_.read(key);
  if (!values.defined()) return values;
  keep_in_memory(key, values);
  // If an earlier run has left every sample here, the layers that use these never run.
  for (const Speedup speedup :
       {Speedup::kPackWeights, Speedup::kFastConvolution, Speedup::kFoldBatchNorm}) {
    excuse_speedup(speedup, "the feature cache has had the output of the frozen layers so far");
  }
  return values;
}

void FeatureCache::store_downloads() {
  for (const auto& [key, download] : std::exchange(downloads_, {})) {
    if (!download.has_arrived()) {
      downloads_.emplace_back(key, download);
      continue;
    }
    keep_in_memory(key, download.values());
    files_.write(key, download.values());
  }
}

std::vector<at::Tensor> FeatureCache::get(std::span<const Digest> keys, const Compute& compute) {
  const at::NoGradGuard no_gradients;
  store_downloads();
  std::vector<at::Tensor> results(keys.size());
  std::vector<std::int64_t> missing;
  const auto full_key = [&](std::int64_t i) { return Digest(producer_).add(keys[i]); };
  const auto compute_missing = [&] {
    if (missing.empty()) return;
    const std::vector<at::Tensor> computed = compute(missing);
    for (std::size_t i = 0; i < missing.size(); ++i) {
      results[missing[i]] = computed.at(i).contiguous();
      downloads_.emplace_back(full_key(missing[i]), Download(results[missing[i]]));
    }
    missing.clear();
  };
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    results[i] = to_device(find(full_key(i)), device_);
    if (!results[i].defined()) missing.push_back(i);
    if (!device_.is_cpu()) continue;
    compute_missing();
    store_downloads();
  }
  compute_missing();
  return results;
}

at::Tensor FeatureCache::per_picture(const at::Tensor& pictures, std::string_view variant,
                                     const std::function<at::Tensor(const at::Tensor&)>& encode) {
  std::vector<Digest> keys;
  for (const at::Tensor& picture : pictures.unbind()) {
    keys.push_back(Digest().add(variant).add(picture));
  }
  return at::stack(get(keys, [&](std::span<const std::int64_t> missing) {
    const at::Tensor indices = at::tensor(at::IntArrayRef(missing.data(), missing.size()));
    return encode(to_device(pictures.index_select(0, indices), device_)).unbind();
  }));
}

}  // namespace sinew
