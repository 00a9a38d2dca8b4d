#include "device/runtime.h"

#include <ATen/Parallel.h>
#include <malloc.h>

#include "base/options.h"
#include "base/system.h"

namespace sinew {

void RuntimeOptions::describe(Options& options) {
  options.add("threads", threads, "CPU threads; 0 means the cores that this process may use")
      .at_least(0)
      .at_most(4096);
  options.add("precision", precision, "arithmetic; fp32 matches the reference").one_of({"fp32"});
  options.group("opt", opt);
}

void start_runtime(const RuntimeOptions& options) {
  select_speedups(options.opt);
  at::set_num_threads(options.threads > 0 ? options.threads : usable_cores());
  // By default the allocator returns large blocks to the system at once, so that every step pays
  // page faults for the same activations again.
  constexpr int kLargestHeapBlock = 32 << 20;
  constexpr int kKeptFreeBytes = 256 << 20;
  mallopt(M_MMAP_THRESHOLD, kLargestHeapBlock);
  mallopt(M_TRIM_THRESHOLD, kKeptFreeBytes);
  mallopt(M_TOP_PAD, kLargestHeapBlock / 2);
}

int thread_count() { return at::get_num_threads(); }

c10::Device find_device(std::string_view name) {
  if (name != "cpu" && name != "auto") {
    fail(
        "The device \"{}\" is not available: this version of Sinew runs on the CPU only. Use "
        "--policy.device=cpu.",
        name);
  }
  return c10::kCPU;
}

}  // namespace sinew
