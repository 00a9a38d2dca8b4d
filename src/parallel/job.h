#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "device/runtime.h"
#include "parallel/launch.h"
#include "parallel/world.h"

namespace sinew {

/// This process as one rank of several. While it lives, `world()` is the job, and only the ranks
/// that `logging` names print. If the job fails on any rank, this process is ended.
class Membership {
 public:
  /// Returns when all ranks have joined and are connected.
  explicit Membership(const Launch& launch, const LogOptions& logging = {});
  ~Membership();
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;

  /// Waits until all ranks have left. An outcome with a message fails the job, and does not return.
  void leave(const Outcome& outcome);

 private:
  std::unique_ptr<World> world_;
  World::Connection* connection_ = nullptr;
};

/// Runs a command in the way that its `arguments` (all that follow the program's name) and the
/// environment ask for: alone, as a rank of a launcher's job, or by starting this program again
/// for each rank of this node. `command` must not throw. It begins the log, by the `--log.*`
/// flags. The message is for the caller to print, who then ends the log.
Outcome run_on_ranks(std::span<const std::string> arguments,
                     const std::function<Outcome()>& command);

/// Opens this rank's log file, once the command has its folder for certain. All ranks call it.
void open_rank_log(const fs::path& output_dir);

/// For a command that does not divide its work: says so, once, if a launcher has started many.
void warn_if_launched(std::string_view command);

/// `start_runtime` for a command under `run_on_ranks`. Among several ranks it also gives this one
/// its card, cores and threads, prints the map of all, and tries an all-reduce on the devices.
/// `device` is as `--policy.device` has it.
void start_rank(const RuntimeOptions& runtime, const LaunchOptions& launch,
                std::string_view device);

}  // namespace sinew
