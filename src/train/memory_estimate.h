#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "base/options.h"
#include "parallel/units.h"
#include "train/hook.h"
#include "train/memory_trace.h"

namespace sinew {

/// The `--memory.*` flags. They concern a machine and not a run, so no checkpoint keeps them.
struct MemoryOptions {
  bool check = true;
  bool estimate_only = false;
  /// 0: what is available.
  double limit_gb = 0;
  /// Has no effect.
  bool has_one_level = true;

  /// What `describe` declares at the top of a file of options.
  static constexpr std::array kKeys{"memory", "disable-outer-suffix-checkpoint"};

  void describe(Options& options);
};

/// The bytes on one rank's device at the moment of a step when there are most. On a CPU they are
/// the process's resident memory, and on a card its tensors.
struct MemoryEstimate {
  std::int64_t weights = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;
  std::int64_t ema = 0;
  /// Gathered weights, and gradients on their way to other ranks.
  std::int64_t in_transit = 0;
  std::int64_t activations = 0;
  /// The rest is the host's. First, freed memory that the `TensorHeap` keeps for reuse.
  std::int64_t heap_slack = 0;
  std::int64_t batches = 0;
  std::int64_t caches = 0;
  std::int64_t program = 0;

  [[nodiscard]] std::vector<std::pair<std::string_view, std::int64_t>> parts() const;
  [[nodiscard]] std::int64_t total() const;
  /// "weights 1.2 GB, gradients ...", without those that hardly count.
  [[nodiscard]] std::string breakdown() const;
};

/// What a step holds beside the pass that was traced.
struct StepSetting {
  HeldBytes held;
  /// The optimizer's float32 values for each trained one: 2 under AdamW.
  double moments = 2;
  bool has_ema = false;
  /// Whether a pass finds the gradients of an earlier one.
  bool accumulates = false;
};

/// Fills in the parts that lie on the device.
MemoryEstimate estimate_step(const PassTrace& trace, const StepSetting& step);

/// What this process holds now.
std::int64_t resident_bytes();

/// The content of a run's memory.json, before anything is measured.
Json memory_record(const MemoryEstimate& estimate, c10::Device device, std::int64_t limit_bytes);

/// Keeps memory.json: `record`, and the highest peak of all ranks, after the first steps and at the
/// end. It comes after the hooks whose memory is to count.
class MemoryLog final : public Hook {
 public:
  MemoryLog(const fs::path& output_dir, Json record, c10::Device device);

  void on_start(std::int64_t steps_done) override;
  [[nodiscard]] bool reads_weights(const StepReport& report) const override;
  void after_step(StepReport& report) override;
  void on_interrupt(const StepReport& report) override;

 private:
  std::int64_t write_peak();

  fs::path path_;
  Json record_;
  c10::Device device_;
  std::int64_t settled_step_ = 0;
  /// After a traced step the peak would soon be the profiler's, so it is not measured again.
  bool is_final_ = false;
};

}  // namespace sinew
