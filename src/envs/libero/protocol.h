#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "envs/libero/libero.h"
#include "envs/libero/suites.h"
#include "render/resample.h"

namespace sinew::libero {

struct CameraFeature {
  /// In the model: "agentview".
  std::string camera;
  /// "observation.images.image".
  std::string feature;
};

struct LimitedTask {
  TaskSource source;
  std::int64_t max_steps = 0;
};

/// What the options come to, once the named protocol has filled their gaps.
struct Protocol {
  std::vector<LimitedTask> tasks;
  std::vector<CameraFeature> cameras;
  int rendered_height = 0;
  int rendered_width = 0;
  /// What a policy gets. If that is another size, `filter` makes it.
  int height = 0;
  int width = 0;
  Resampling filter = Resampling::kTriangle;
  /// Before that, as the pictures of OpenVLA's datasets did.
  bool passes_through_jpeg = false;
  std::optional<std::int64_t> actions_per_call;
  std::optional<std::int64_t> episodes_per_task;
};

/// Checks all that can be checked without the assets.
Protocol resolve_protocol(const LiberoOptions& options);

}  // namespace sinew::libero
