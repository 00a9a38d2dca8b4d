#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "policies/openvla/config.h"
#include "policies/openvla/statistics.h"
#include "policies/plan_request.h"

/// What an OpenVLA checkpoint leaves open about its robot: statistics, chunks and cameras.
namespace sinew::openvla {

/// What OFT's code holds as constants for a kind of robot.
struct RobotHabits {
  std::int64_t chunk_size = 8;
  std::int64_t cameras = 2;
  const char* normalization_type = "bounds_q99";

  static RobotHabits of(std::string_view dataset, std::int64_t action_size);
};

/// The key of `--policy.unnorm_key`, or as in OpenVLA's script that of LIBERO's suite.
std::string choose_saved_statistics(const PlanRequest& request, const NormStats& saved);

/// Those of the data to be trained on, and the key of its first robot.
std::pair<NormStats, std::string> statistics_of_data(const PlanRequest& request,
                                                     const RenameMap& rename_map);

struct CameraChoice {
  /// A dataset's features after renaming, or null outside training.
  const Features* offered = nullptr;
  std::int64_t usual_count = 1;
  /// Whether `--policy.cameras` and `--policy.num_images_in_input` were given.
  bool are_named = false;
  bool are_counted = false;
};

/// Settles `config.num_images_in_input`, and in training `config.cameras`.
void choose_cameras(Config& config, const CameraChoice& choice);

}  // namespace sinew::openvla
