#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/progress.h"
#include "base/system.h"
#include "doctor/stages.h"
#include "parallel/channel.h"
#include "storage/hub_cache.h"

namespace sinew::doctor {
namespace {

/// Below these, small policies work and published ones do not.
constexpr double kLittleMemory = 2e9;
constexpr double kLittleDisk = 5e9;
/// Docker's default is 64 MB, which NCCL outgrows with two cards.
constexpr double kLittleSharedMemory = 0.5e9;
/// Version 1 of control groups spells "no limit" as a number above this.
constexpr double kNoLimit = 1e18;

/// The numbers at the start of a kernel's file. "max" is none.
std::vector<double> numbers_in(const fs::path& path) {
  std::ifstream file(path);
  std::vector<double> numbers;
  for (double number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

/// The folders that may limit this process's use of `controller`, in either version.
std::vector<fs::path> limiting_groups(const Host& host, const std::string& controller) {
  std::vector<fs::path> groups;
  std::ifstream file(host.root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    const std::string names = "," + line.substr(first + 1, second - first - 1) + ",";
    const bool is_unified = names == ",,";
    if (!is_unified && names.find("," + controller + ",") == std::string::npos) continue;
    groups.push_back(host.root / "sys/fs/cgroup" / (is_unified ? "" : controller));
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      groups.push_back(groups.back() / part);
    }
  }
  return groups;
}

std::optional<double> memory_limit(const Host& host) {
  double limit = kNoLimit;
  for (const fs::path& group : limiting_groups(host, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      for (const double bytes : numbers_in(group / name)) limit = std::min(limit, bytes);
    }
  }
  return limit < kNoLimit ? std::optional(limit) : std::nullopt;
}

std::optional<double> core_quota(const Host& host) {
  double cores = kNoLimit;
  for (const fs::path& group : limiting_groups(host, "cpu")) {
    std::vector<double> numbers;
    for (const char* name : {"cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      for (const double number : numbers_in(group / name)) numbers.push_back(number);
    }
    if (numbers.size() == 2 && numbers[0] > 0) cores = std::min(cores, numbers[0] / numbers[1]);
  }
  return cores < kNoLimit ? std::optional(cores) : std::nullopt;
}

Result count_cores(const Host& host) {
  Result result{.detail = fmt::format("{} usable, of the host's {}", usable_cores(),
                                      std::thread::hardware_concurrency()),
                .facts = {{"usable", usable_cores()}}};
  if (const std::optional<double> quota = core_quota(host)) {
    result.detail += fmt::format("; the container's quota is {:g}", *quota);
    result.facts["quota"] = *quota;
  }
  return result;
}

Result measure_memory(const Host& host) {
  const std::optional<double> limit = memory_limit(host);
  const double available =
      std::min(static_cast<double>(available_memory_bytes()), limit.value_or(kNoLimit));
  Result result{.detail = format_bytes(available) + " available",
                .facts = {{"available_bytes", static_cast<std::int64_t>(available)}}};
  if (limit) {
    result.detail += "; the container's limit is " + format_bytes(*limit);
    result.facts["limit_bytes"] = static_cast<std::int64_t>(*limit);
  }
  if (available < kLittleMemory) {
    result.status = Status::kWarning;
    result.advice = "This memory suits only small policies. Free some, or ask for more.";
  }
  return result;
}

/// Writes a file without a name into `folder`, or into its nearest parent that exists.
Result try_writing(fs::path folder, double little_bytes, std::string advice) {
  folder = fs::absolute(folder).lexically_normal();
  while (!fs::exists(folder)) folder = folder.parent_path();
  std::string name = folder / ".sinew-doctor-XXXXXX";
  const Descriptor file(mkstemp(name.data()));
  const std::string bytes(std::size_t{1} << 20U, 'x');
  errno = file ? ENOSPC : errno;
  if (!file || unlink(name.c_str()) != 0 ||
      write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes) ||
      fsync(file.get()) != 0) {
    return {Status::kFailed, fmt::format("{}: {}", folder, std::strerror(errno)),
            std::move(advice)};
  }
  const std::uintmax_t free_bytes = fs::space(folder).available;
  const bool is_little = static_cast<double>(free_bytes) < little_bytes;
  return {is_little ? Status::kWarning : Status::kPassed,
          fmt::format("{} free in {}", format_bytes(static_cast<double>(free_bytes)), folder),
          is_little ? std::move(advice) : "",
          {{"free_bytes", free_bytes}}};
}

}  // namespace

Checks machine_checks(const Request& request, const Host& host) {
  const auto shared_memory = [host] {
    return try_writing(host.root / "dev/shm", kLittleSharedMemory,
                       "Several cards need shared memory: start the container with --shm-size=8g.");
  };
  const auto output = [request] {
    return try_writing(request.output_dir, kLittleDisk,
                       "Give runs an --output_dir that is writable and has room for checkpoints.");
  };
  const auto cache = [] {
    return try_writing(huggingface_folder("HF_HUB_CACHE", "hub"), kLittleDisk,
                       "Set HF_HOME to a folder that is writable and has room for downloads.");
  };
  return {{{"counting cores", "cores"}, {}, [host] { return count_cores(host); }},
          {{"measuring memory", "memory"}, {}, [host] { return measure_memory(host); }},
          {{"writing to shared memory", "shared memory"}, {}, shared_memory},
          {{"writing to the output folder", "disk for runs"}, {}, output},
          {{"writing to the cache", "disk for cache"}, {}, cache}};
}

}  // namespace sinew::doctor
