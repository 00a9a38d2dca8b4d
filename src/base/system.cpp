#include "base/system.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>
#include <fstream>
#include <limits>
#include <optional>
#include <thread>
#include <vector>

#include "base/files.h"
#include "base/text.h"

namespace sinew {
namespace {

/// What follows `key` on the first line of a kernel file that starts with it.
std::string kernel_field(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return std::string(trim(line.substr(key.size())));
  }
  return {};
}

std::optional<std::int64_t> leading_number(std::string_view text) {
  std::int64_t number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) return {};
  return number;
}

/// This process's version 2 control group and its ancestors, each of which may set a limit.
std::vector<fs::path> control_groups() {
  std::vector<fs::path> groups{"/sys/fs/cgroup"};
  for (const fs::path& part : fs::path(kernel_field("/proc/self/cgroup", "0::")).relative_path()) {
    groups.push_back(groups.back() / part);
  }
  return groups;
}

}  // namespace

std::string_view version() { return SINEW_VERSION; }

int usable_cores() {
  cpu_set_t mask;
  std::int64_t cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                           ? CPU_COUNT(&mask)
                           : static_cast<int>(std::thread::hardware_concurrency());
  const auto apply_quota = [&cores](std::string_view quota_text, std::string_view period_text) {
    const std::int64_t quota = leading_number(quota_text).value_or(0);
    const std::int64_t period = leading_number(period_text).value_or(0);
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  };
  for (const fs::path& group : control_groups()) {
    const std::string limit = kernel_field(group / "cpu.max");
    apply_quota(limit, limit.substr(limit.find(' ') + 1));
  }
  apply_quota(kernel_field("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
              kernel_field("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

std::int64_t available_memory_bytes() {
  std::int64_t available = std::numeric_limits<std::int64_t>::max();
  if (const auto kb = leading_number(kernel_field("/proc/meminfo", "MemAvailable:"))) {
    available = *kb * 1024;
  }
  const auto apply_limit = [&available](std::string_view limit_text, std::string_view used_text) {
    if (const auto limit = leading_number(limit_text)) {
      available = std::min(available, *limit - leading_number(used_text).value_or(0));
    }
  };
  for (const fs::path& group : control_groups()) {
    apply_limit(kernel_field(group / "memory.max"), kernel_field(group / "memory.stat", "anon "));
  }
  apply_limit(kernel_field("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
              kernel_field("/sys/fs/cgroup/memory/memory.stat", "total_rss "));
  // Batch schedulers often set `ulimit -v`.
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const auto mapped_kb = leading_number(kernel_field("/proc/self/status", "VmSize:"));
    available = std::min(
        available, static_cast<std::int64_t>(limit.rlim_cur) - (mapped_kb.value_or(0) * 1024));
  }
  return std::max<std::int64_t>(available, 0);
}

std::int64_t peak_memory_bytes() {
  // Not getrusage, whose figure is inherited from the process that started this one.
  return leading_number(kernel_field("/proc/self/status", "VmHWM:")).value_or(0) * 1024;
}

std::string cpu_name() {
  const std::string field = kernel_field("/proc/cpuinfo", "model name");
  return field.empty() ? "unknown CPU" : std::string(trim(field.substr(1)));
}

std::string local_time(const char* pattern) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_r(&now, &parts);
  std::array<char, 128> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, &parts)};
}

}  // namespace sinew
