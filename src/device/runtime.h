#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/speedups.h"
#include "device/placement.h"

namespace sinew {

/// How to compute: `--threads`, `--precision`, `--opt.*` and `--deterministic`.
struct RuntimeOptions {
  /// 0 means the cores that this process may use.
  int threads = 0;
  std::string precision = "auto";
  SpeedupOptions opt;
  bool deterministic = false;

  void describe(Options& options);
};

/// Applies the options to the process. Call it once, before any tensor work.
void start_runtime(const RuntimeOptions& options);

/// The number of threads that `start_runtime` chose.
int thread_count();

/// Whether `--deterministic` is in force: every sum must then be taken in a fixed order.
bool is_deterministic();

struct PrecisionRequest {
  /// Empty for "auto".
  std::optional<Precision> named;
};

/// What `start_runtime` was asked for. Empty if it has not been called.
std::optional<PrecisionRequest> requested_precision();

/// The device that `--policy.device` names. Fails if this build or machine lacks it.
c10::Device find_device(std::string_view name);

}  // namespace sinew
