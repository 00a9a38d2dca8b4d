#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "cli/command.h"
#include "data/dataset.h"
#include "device/runtime.h"

/// What the `sinew dataset` commands share.
namespace sinew {

struct DatasetArgument {
  fs::path path;
  /// These commands read each frame once, so they keep no frame cache.
  DatasetOptions dataset{.cache_mb = 0};
  RuntimeOptions runtime;

  void describe(Options& options);
  /// The part of that which says how to read it.
  void describe_reading(Options& options);

  /// Without a path it opens `dataset.repo_id`. RLDS is shown as it is stored unless a mapping is
  /// named.
  [[nodiscard]] std::unique_ptr<Dataset> open() const;
};

/// Declares `--fps`.
void describe_fps(Options& options, std::optional<double>& fps);

/// The dataset's frame rate. RLDS states none, and gets the `given` one or a guess that is logged.
double frame_rate_of(const DatasetInfo& info, std::optional<double> given);

/// Calls `write` with the folder to create. For a bucket that is one in the cache, which is then
/// sent and goes away.
void write_datasets_to(const fs::path& destination,
                       const std::function<void(const fs::path&)>& write);

int dataset_edit(Arguments arguments, const CommandHelp& help);
int dataset_view(Arguments arguments, const CommandHelp& help);

}  // namespace sinew
