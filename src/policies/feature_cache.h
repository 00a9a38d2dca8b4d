#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/options.h"
#include "device/transfer.h"
#include "layers/parameters.h"
#include "policies/digest.h"
#include "policies/feature_files.h"
#include "policies/normalizer.h"

namespace sinew {

/// The `--feature_cache.*` flags.
struct FeatureCacheOptions {
  std::int64_t memory_mb = 2048;
  std::int64_t disk_mb = 20480;
  /// Empty: `sinew/features` in the user's cache folder.
  fs::path dir;

  void describe(Options& options);
  /// No cache that is opened with these has a larger `capacity`.
  [[nodiscard]] std::int64_t most_bytes() const;
};

/// Stands for how `normalizer` treats the cameras among `inputs`: one of a cache's settings.
Digest picture_normalization(const Normalizer& normalizer, const Features& inputs);

/// Keeps what frozen layers make of an input, in memory and on disk.
///
/// An entry cannot be stale, because its key is a digest of everything that it follows from: the
/// input's own bytes, the layers' weights and settings, the device, the precision, the speed-ups
/// and the program's file. Names and indices of datasets play no part.
class FeatureCache {
 public:
  /// For layers whose parameters are the loaded ones under `prefixes`. `settings` is whatever else
  /// their output depends on. Null if any of them is trained, or the speed-up is off.
  static std::unique_ptr<FeatureCache> open(const FeatureCacheOptions& options,
                                            const ParameterSet& parameters,
                                            std::initializer_list<std::string_view> prefixes,
                                            const Digest& settings);

  /// From the indices of some keys to one tensor for each, on the parameters' device.
  using Compute = std::function<std::vector<at::Tensor>(std::span<const std::int64_t>)>;
  /// One tensor per key, on that device and without a gradient. On the CPU each is computed by
  /// itself, so that its bits do not depend on what else was missing, and resuming stays exact.
  std::vector<at::Tensor> get(std::span<const Digest> keys, const Compute& compute);

  /// `encode(pictures)` for pictures [N, ...] on the CPU, as [N, ...]. `encode` gets those that are
  /// missing, on the device. `variant` is whatever differs between calls, such as a camera's name.
  at::Tensor per_picture(const at::Tensor& pictures, std::string_view variant,
                         const std::function<at::Tensor(const at::Tensor&)>& encode);

  /// The bytes that it can hold.
  [[nodiscard]] std::int64_t capacity() const;
  /// Logs what is to be cached ("the vision tower's output"), and how much of it fits.
  void announce(std::string_view what, std::int64_t bytes_needed) const;

 private:
  FeatureCache(const FeatureCacheOptions& options, c10::Device device, const Digest& producer);

  at::Tensor find(const Digest& key);
  void keep_in_memory(const Digest& key, const at::Tensor& values);
  void store_downloads();

  c10::Device device_;
  Digest producer_;
  fs::path folder_;
  FeatureFiles files_;
  std::int64_t memory_budget_;
  std::int64_t memory_used_ = 0;
  std::map<Digest, at::Tensor> memory_;
  /// A card's results are stored by the next call, so that no step waits for them.
  std::vector<std::pair<Digest, Download>> downloads_;
};

}  // namespace sinew
