#include "train/profile/trace.h"

#include <ATen/ThreadLocalState.h>
#include <c10/util/ApproximateClock.h>
#include <c10/util/Logging.h>
#include <pthread.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include <algorithm>
#include <set>
#include <system_error>
#include <thread>

#include "base/log.h"
#include "parallel/world.h"

namespace torch::autograd::profiler {

// Its header needs Kineto's own, which not every LibTorch ships.
// NOLINTNEXTLINE(readability-identifier-naming)
TORCH_API void addMetadataJson(const std::string& key, const std::string& value);

}  // namespace torch::autograd::profiler

namespace sinew::profile {
namespace {

namespace kineto = torch::autograd::profiler;
using torch::profiler::impl::ActivityType;
using torch::profiler::impl::ProfilerConfig;

ProfilerConfig with_shapes_and_memory() {
  return ProfilerConfig(torch::profiler::impl::ProfilerState::KINETO, /*report_input_shapes=*/true,
                        /*profile_memory=*/true);
}

std::set<ActivityType> activities_of(c10::Device device) {
  if (device.is_cpu()) return {ActivityType::CPU};
  // ROCm's LibTorch calls its cards CUDA too.
  return {ActivityType::CPU, device.is_cuda() ? ActivityType::CUDA : ActivityType::PrivateUse1};
}

std::string shapes_of(const kineto::KinetoEvent& event) {
  std::string text;
  for (const std::vector<std::int64_t>& shape : event.shapes()) {
    if (shape.empty()) continue;
    text += fmt::format("{}[{}]", text.empty() ? "" : " ", fmt::join(shape, ", "));
  }
  return text;
}

std::vector<Event> events_of(const kineto::ProfilerResult& result, c10::Device device) {
  std::vector<Event> events;
  for (const kineto::KinetoEvent& source : result.events()) {
    Event event{.name = source.name(),
                .start_ns = static_cast<std::int64_t>(source.startNs()),
                .end_ns = static_cast<std::int64_t>(source.startNs() + source.durationNs()),
                .thread = source.startThreadId(),
                .id = source.correlationId()};
    if (event.name == "[memory]") {
      if (source.deviceType() != device.type()) continue;
      event.kind = Event::Kind::kAllocation;
      event.bytes = source.nBytes();
    } else {
      const auto kind = kind_of_activity(source.activityType(), source.deviceType());
      // An asynchronous one is a collective in the background.
      if (!kind || source.isAsync()) continue;
      event.kind = *kind;
    }
    if (event.kind == Event::Kind::kCardWork) event.id = source.linkedCorrelationId();
    if (event.kind == Event::Kind::kOperator) event.shapes = shapes_of(source);
    events.push_back(std::move(event));
  }
  return events;
}

}  // namespace

std::optional<Event::Kind> kind_of_activity(std::uint8_t type, c10::DeviceType place) {
  // The first of libkineto::ActivityType, whose header not every LibTorch ships.
  constexpr std::uint8_t kHostOperator = 0;
  constexpr std::uint8_t kHostRange = 1;
  constexpr std::uint8_t kRangeOnCard = 2;
  if (type == kHostOperator) return Event::Kind::kOperator;
  if (type == kHostRange) return Event::Kind::kRange;
  if (type == kRangeOnCard || place == c10::kCPU) return std::nullopt;
  return Event::Kind::kCardWork;
}

std::int64_t now_ns() { return c10::getTime(); }

Trace::Trace(c10::Device device) : device_(device), log_level_(FLAGS_caffe2_log_level) {
  // LibTorch warns when a tensor is freed that is older than the trace, as some always are.
  FLAGS_caffe2_log_level = std::max(log_level_, c10::GLOG_ERROR);
  kineto::prepareProfiler(with_shapes_and_memory(), activities_of(device_));
}

Trace::~Trace() {
  // Kineto has no other way out of a warm-up.
  if (state_ == State::kWarmingUp) start();
  if (state_ == State::kRecording) kineto::disableProfiler();
  FLAGS_caffe2_log_level = log_level_;
}

void Trace::start() {
  kineto::enableProfiler(with_shapes_and_memory(), activities_of(device_));
  state_ = State::kRecording;
  // What torch.profiler adds, and its tools read.
  kineto::addMetadataJson("record_shapes", "1");
  kineto::addMetadataJson("profile_memory", "1");
  kineto::addMetadataJson(
      "distributedInfo",
      fmt::format(R"({{"backend": "{}", "rank": {}, "world_size": {}}})",
                  device_.is_cuda() ? "nccl" : "gloo", world().rank(), world().size()));
}

void Trace::add_row(const char* title, std::span<const Event> ranges) const {
  if (!is_recording() || ranges.empty()) return;
  // A row is a thread.
  std::thread([&, state = at::ThreadLocalState()] {
    pthread_setname_np(pthread_self(), title);
    const at::ThreadLocalStateGuard watched(state);
    for (const Event& range : ranges) {
      kineto::reportBackendEventToActiveKinetoProfiler(
          range.start_ns / 1000, range.end_ns / 1000,
          /*debug_handle=*/-1, at::RecordScope::USER_SCOPE, range.name, "sinew");
    }
  }).join();
}

std::vector<Event> Trace::finish(const fs::path& path) {
  state_ = State::kFinished;
  const std::unique_ptr<kineto::ProfilerResult> result = kineto::disableProfiler();
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  fs::remove(path, ignored);
  result->save(path.string());
  if (!fs::is_regular_file(path, ignored)) {
    log::warn("Could not write the trace {}. Check the folder and its free space.", path);
  }
  return events_of(*result, device_);
}

OpaqueRange::OpaqueRange(std::string_view name)
    : range_(name), hidden_(c10::ThreadLocalDebugInfo::current()) {
  c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(nullptr);
}

OpaqueRange::~OpaqueRange() { c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(hidden_); }

}  // namespace sinew::profile
