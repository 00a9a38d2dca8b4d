#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/options.h"

namespace sinew::mlp {

inline constexpr const char* kType = "mlp";
/// Of hidden layers, and of any layer.
inline constexpr std::size_t kMostLayers = 12;
inline constexpr std::int64_t kWidestLayer = 4096;

/// Why it takes no part in imitation.
inline constexpr const char* kImitationRefusal =
    "An mlp policy learns from reward, and has no loss on given actions. Train it with `sinew "
    "train "
    "--algorithm=ppo --env.type=E`, or imitate with another --policy.type, such as act.";

inline bool is_activation(std::string_view name) {
  return name == "tanh" || name == "elu" || name == "relu";
}

/// The `--policy.*` flags of the type "mlp", under rsl_rl's names where it has one.
struct Config {
  std::vector<std::int64_t> actor_hidden_dims{32, 32};
  std::vector<std::int64_t> critic_hidden_dims{32, 32};
  /// "tanh", "elu" or "relu".
  std::string activation = "tanh";
  /// The exploration's deviation, and whether that is learned as it is ("scalar") or as a "log".
  double init_std = 0.3;
  std::string std_type = "log";
  /// Factors on the first weights and biases of the last layers.
  double actor_output_gain = 0.01;
  double critic_output_gain = 0.1;
  /// Whether observations are centred and scaled by their running mean and deviation.
  bool obs_normalization = true;

  void describe(Options& options);
  /// Fails if a network is too deep or too wide. `source` is a file, or "--policy".
  void check_sizes(std::string_view source) const;

  /// The config.json of a policy's folder.
  static Config read(const fs::path& folder);
  void write(const fs::path& folder) const;
};

}  // namespace sinew::mlp
