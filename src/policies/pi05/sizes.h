#pragma once

#include <string_view>

#include "base/options.h"
#include "policies/pi05/model.h"
#include "policies/stored_weights.h"

namespace sinew::pi05 {

/// Renames the tensors as LeRobot 0.6 does, whichever way the file spells them.
void use_lerobot_names(StoredWeights& weights);

/// Widths, depths and the vocabulary, as the tensors show them. Head counts are the published ones.
Sizes stored_sizes(const StoredWeights& weights);

/// `--policy.sizes.*`, for a model that starts without a checkpoint.
struct SizeOptions {
  Sizes& sizes;
  void describe(Options& options);
};

/// Fails unless a model can have these sizes. `source` is where they came from.
void check_sizes(const Sizes& sizes, std::string_view source);

}  // namespace sinew::pi05
