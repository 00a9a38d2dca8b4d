#pragma once

#include <ATen/record_function.h>
#include <c10/core/Device.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "device/ranges.h"

namespace sinew::profile {

/// PyTorch's name for a step's range, which its tools look for. The step's number follows.
constexpr std::string_view kStepPrefix = "ProfilerStep#";
/// What follows a block's name in the range of its backward pass.
constexpr std::string_view kBackwardSuffix = " backward";

struct Event {
  enum class Kind : std::uint8_t {
    kRange,
    kOperator,
    /// A kernel or a copy on a card. `id` is that of the operator or range that queued it.
    kCardWork,
    /// Of a tensor on the traced device. `bytes` is negative if it was freed.
    kAllocation,
  };

  Kind kind = Kind::kRange;
  std::string name;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::uint64_t thread = 0;
  std::uint64_t id = 0;
  /// Of an operator's tensors: "[8, 64] [256, 64]".
  std::string shapes;
  std::int64_t bytes = 0;
};

/// What one of Kineto's activities counts as. Nothing for the calls of a card's driver, whose ids
/// are not the operators', nor for the copies of the host's ranges on a card's rows, such as
/// "nccl:all_reduce", which would hide the kernels that run beside them.
std::optional<Event::Kind> kind_of_activity(std::uint8_t type, c10::DeviceType place);

/// The clock of events.
std::int64_t now_ns();

/// One recording by LibTorch's profiler, Kineto, of this thread, of autograd's and of `device`.
/// There is one at a time.
class Trace {
 public:
  /// Begins the warm-up, in which a card's tracing runs and nothing is kept.
  explicit Trace(c10::Device device);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  void start();
  [[nodiscard]] bool is_recording() const { return state_ == State::kRecording; }
  /// Adds ranges that are over, on a row of their own, so they need not nest with any others.
  void add_row(const char* title, std::span<const Event> ranges) const;
  /// Writes a Chrome trace, or warns that it could not, and returns what was recorded.
  std::vector<Event> finish(const fs::path& path);

 private:
  enum class State : std::uint8_t { kWarmingUp, kRecording, kFinished };

  c10::Device device_;
  int log_level_;
  State state_ = State::kWarmingUp;
};

/// A range with nothing inside, for work such as rollouts, whose operators would drown a trace.
class OpaqueRange {
 public:
  explicit OpaqueRange(std::string_view name);
  ~OpaqueRange();
  OpaqueRange(const OpaqueRange&) = delete;
  OpaqueRange& operator=(const OpaqueRange&) = delete;

 private:
  ProfileRange range_;
  at::DisableRecordFunctionGuard no_operators_;
  /// Allocations reach the profiler through this.
  std::shared_ptr<c10::ThreadLocalDebugInfo> hidden_;
};

}  // namespace sinew::profile
