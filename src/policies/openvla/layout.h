#pragma once

#include <array>

#include "base/json.h"
#include "policies/openvla/pictures.h"
#include "policies/openvla/sizes.h"
#include "policies/openvla/statistics.h"

namespace sinew::openvla {

/// What the JSON files of the published Hugging Face layout say.
struct Layout {
  Sizes sizes;
  std::array<PixelScale, 2> pixel_scales = kPublishedPixelScales;
  NormStats statistics;
  /// The config.json that was read, whose other keys are saved again.
  Json original = Json::object();

  /// Fails on a model that differs from OpenVLA in more than its sizes. Of those it reads only what
  /// no tensor shows. dataset_statistics.json replaces the statistics in config.json.
  static Layout read(const fs::path& folder);
  /// All that transformers needs beside the weights and the tokenizer.
  void write(const fs::path& folder) const;
};

}  // namespace sinew::openvla
