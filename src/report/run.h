#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "eval/results.h"

namespace sinew::report {

struct Point {
  double step;
  double value;
};

/// In order of step. Every number is finite.
using Curve = std::vector<Point>;

struct Stage {
  std::string name;
  std::string command;
  double seconds = 0;
};

/// A JSON file that a run may have.
struct RunFile {
  std::string source;
  /// Null if there is none.
  Json contents;
};

/// What one folder has to show. Any part may be missing.
struct Run {
  std::string name;
  /// The numeric keys of metrics.jsonl.
  std::map<std::string, Curve, std::less<>> metrics;
  /// The last checkpoint's train_config.json, or null.
  Json train_config;
  std::optional<EvalResults> evaluation;
  /// The evaluation in which the policy was told to pick another object.
  std::optional<EvalResults> control;
  /// The demo's steps.
  std::vector<Stage> stages;
  /// Of the last line of metrics.jsonl: "8 ranks, fsdp". Empty for one process.
  std::string ranks;
  /// profile_summary.json, memory.json and speedups.json.
  RunFile profile;
  RunFile memory;
  RunFile speedups;

  /// Empty if the metric was never logged.
  [[nodiscard]] const Curve& curve(std::string_view metric) const;
  /// Whether it learnt from rewards. A step is then an iteration, and the loss says little.
  [[nodiscard]] bool is_reinforcement() const { return !curve("surrogate_loss").empty(); }
};

/// Reads the output folder of `train`, `eval` or `demo`, which may still be running.
Run read_run(const fs::path& folder);

}  // namespace sinew::report
