#include "device/runtime.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <malloc.h>

#include <algorithm>

#include "base/options.h"
#include "base/system.h"
#include "device/determinism.h"
#include "device/gpu.h"

namespace sinew {
namespace {

std::optional<PrecisionRequest> precision_request;

PrecisionRequest parse_precision(std::string_view name) {
  if (name == "auto") return {};
  const auto* found = std::ranges::find(kPrecisionNames, name);
  if (found == kPrecisionNames.end()) {
    fail_usage("The precision \"{}\" is unknown. Use auto, {}.", name,
               fmt::join(kPrecisionNames, ", "));
  }
  return {static_cast<Precision>(found - kPrecisionNames.begin())};
}

}  // namespace

void RuntimeOptions::describe(Options& options) {
  options.add("threads", threads, "CPU threads; 0 means the cores that this process may use")
      .at_least(0)
      .at_most(4096);
  options
      .add("precision", precision,
           "of large products: fp32 matches the reference, int8 and int8_weights (which leaves "
           "activations in fp32) are for inference, and auto is the faster of fp32 and bf16")
      .one_of({"auto", "fp32", "bf16", "fp16", "int8", "int8_weights"});
  options
      .add("deterministic", deterministic,
           "on a card too, the same command gives the same bits: fixed kernels, and no TF32")
      .alias("cudnn_deterministic");
  options.group("opt", opt);
}

void start_runtime(const RuntimeOptions& options) {
  precision_request = parse_precision(options.precision);
  select_speedups(options.opt);
  set_deterministic(options.deterministic);
  at::set_num_threads(options.threads > 0 ? options.threads : usable_cores());
  // Kineto announces every start and stop of a trace, at a level above that of its errors.
  setenv("KINETO_LOG_LEVEL", "6", /*replace=*/0);
  // By default the allocator returns large blocks to the system at once, so that every step pays
  // page faults for the same activations again.
  constexpr int kLargestHeapBlock = 32 << 20;
  constexpr int kKeptFreeBytes = 256 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestHeapBlock);
  mallopt(M_TRIM_THRESHOLD, kKeptFreeBytes);
  mallopt(M_TOP_PAD, kLargestHeapBlock / 2);
}

std::optional<PrecisionRequest> requested_precision() { return precision_request; }

int thread_count() { return at::get_num_threads(); }

bool is_deterministic() { return at::globalContext().deterministicAlgorithms(); }

c10::Device find_device(std::string_view name) { return open_device(name); }

}  // namespace sinew
