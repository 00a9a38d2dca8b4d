#pragma once

#include <string>

#include "base/log_output.h"
#include "base/options.h"

namespace sinew {

/// The `--log.*` flags. They concern a machine, so they may differ between nodes.
struct LogOptions {
  std::string level = "info";
  std::string format = "text";
  std::string nodes = "0";
  std::string devices = "0";
  fs::path dir;
  std::string prefix;
  std::string file_level = "debug";
  double max_mb = static_cast<double>(log::Rotation().max_bytes) / 1e6;
  int count = log::Rotation().count;

  void describe(Options& options);
  /// Fails on values that `describe` cannot check. The folder is `MA_LOG_DIR` unless `dir` is set.
  [[nodiscard]] log::Settings settings() const;
  /// Whether that rank of that node prints more than errors.
  [[nodiscard]] bool prints(int node, int local_rank) const;
};

}  // namespace sinew
