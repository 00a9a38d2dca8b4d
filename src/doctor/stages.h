#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "doctor/check.h"
#include "parallel/launch.h"

namespace sinew::doctor {

enum class Stage : std::uint8_t {
  kLibraries,
  kDrivers,
  kDevice,
  kRanks,
  kVideo,
  kRendering,
  kMachine,
  kNetwork,
};

/// All that decides a stage's checks, so that a child process arrives at the same list.
struct Request {
  Stage stage = Stage::kLibraries;
  /// As `--policy.device` has it.
  std::string device = "cpu";
  /// Gives a device without an index its card. Negative in a process that is alone.
  int local_rank = -1;
  /// Those to try beside fp32.
  std::vector<std::string> precisions;
  /// Whether a failure that rules out every precision ends the stage.
  bool stops_early = false;
  int threads = 1;
  /// Positions in the catalogue of speed-ups.
  std::vector<int> speedups_off;
  /// An existing folder for small files, which the caller removes.
  std::string scratch;
  /// Where runs will write.
  std::string output_dir;
  /// Each is left alone if empty.
  std::string hub_repo;
  std::string bucket_url;
  /// The values of `--remote.*`.
  Json store;

  [[nodiscard]] Json to_json() const;
  static Request from_json(const Json& values);
};

/// Lists them, and runs none.
Checks checks_of(const Request& request);

/// Where the host is read from. Tests make up others.
struct Host {
  fs::path root = "/";
  Variables variable = process_variable;
  /// Tells an empty variable from a missing one.
  std::function<bool(const char* name)> has_variable = [](const char* name) {
    return std::getenv(name) != nullptr;
  };
};

Checks library_checks();
Checks driver_checks(const Host& host = {});
Checks device_checks(const Request& request);
Checks rank_checks(const Request& request);
Checks video_checks(const Request& request);
Checks rendering_checks();
Checks machine_checks(const Request& request, const Host& host = {});
Checks network_checks(const Request& request);

/// The check of `driver_checks` whose facts hold `cards`: each `device` that can be asked for.
inline constexpr const char* kListingCards = "listing the cards";
/// The first of `device_checks`. Its facts hold the device's `name`.
inline constexpr const char* kOpening = "opening the device";

/// Says that this build lacks the library behind `SINEW_WITH_option`, or else is `run`.
std::function<Result()> if_built_with(std::string_view option, std::function<Result()> run);

/// The whole life of one of the two processes that `rank_checks` starts.
int serve_as_rank(const Request& request);

}  // namespace sinew::doctor
