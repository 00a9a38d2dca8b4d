#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/json.h"
#include "base/options.h"
#include "envs/env.h"

namespace sinew {

/// The `--env.*` flags; declare them with `options.group("env", env)`.
struct EnvOptions {
  /// Empty where the command was given no simulator.
  std::string type;
  /// The flags that belong to the type, such as `episode_length`.
  Json settings = Json::object();
  /// The most tasks with an episode in progress. Unset: as many as fill the batch.
  std::optional<std::int64_t> max_parallel_tasks;

  void describe(Options& options);
};

/// Checks the options and starts the simulator, with its renderer.
std::unique_ptr<Simulator> make_simulator(const EnvOptions& options);

/// `--help` for the flags of every simulator.
std::string env_settings_help();

}  // namespace sinew
