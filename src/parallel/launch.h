#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/options.h"
#include "base/variables.h"
#include "parallel/log_options.h"

namespace sinew {

/// How the ranks of a job are started, watched and logged. A checkpoint stores none of these.
struct LaunchOptions {
  std::optional<int> nproc;
  std::optional<int> nnodes;
  std::optional<int> node_rank;
  std::string master_addr;
  std::optional<int> master_port;
  std::optional<double> join_timeout;
  double rank_timeout = 30;
  double stall_timeout = 600;
  bool bind_numa = true;
  LogOptions log;

  void describe(Options& options);
  /// Removes these options from the values of a whole command's.
  static void erase_from(Json& values);
  /// Picks these options out of a whole command's flags and its `--config_path`.
  static LaunchOptions among(std::span<const std::string> arguments);
};

/// This process's part in a job.
struct Launch {
  /// How the ranks learn where rank 0 listens.
  enum class Meeting : std::uint8_t {
    /// It is at `host` and `port`.
    kPort,
    /// It puts its port into the store that torchrun serves at `host` and `port`.
    kAgentStore,
    /// It writes its addresses and port to `file`.
    kFile,
  };

  /// "torchrun".
  std::string launcher;
  int rank = 0;
  int size = 1;
  /// If not 0, this process is no rank, but has to start this many, from `rank` on.
  int ranks_to_start = 0;
  /// Negative where the launcher does not say. Nodes are then told apart by their host names.
  int node = -1;
  bool is_one_node = false;
  /// Whether the launcher collects the output of all nodes in one place.
  bool has_one_log = false;
  Meeting meeting = Meeting::kPort;
  std::string host;
  int port = 0;
  std::string file;
  /// Tells this job from another that uses the same port.
  std::string job;
  double join_timeout_s = 0;
  double rank_timeout_s = 0;
  double stall_timeout_s = 0;
  /// Descriptors from a supervisor: rank 0's listening socket, and the file for reports to it.
  int listener = -1;
  int report = -1;

  [[nodiscard]] Json to_json() const;
  static Launch from_json(const Json& values);
};

/// The variable in which a supervisor hands a rank its `Launch`.
inline constexpr const char* kLaunchVariable = "SINEW_RANK";

/// The value of an environment variable, or "".
using Variables = std::function<std::string(const char* name)>;
/// A controlling one, wherever its input and output go.
bool process_has_terminal();

/// Explicit flags come first, then torchrun, mpirun, Slurm and ModelArts, since an inner launcher
/// inherits the variables of an outer one. Without any of them, the job has one rank.
Launch detect_launch(const LaunchOptions& options, const Variables& variables = process_variable,
                     bool has_terminal = process_has_terminal());

/// The first name in a Slurm host list such as "gpu[07-10,12],login1".
std::string first_slurm_host(std::string_view list);

/// "rank 1", or "ranks 0, 2-5". `ranks` ascend.
std::string name_ranks(std::span<const int> ranks);

/// How a command has ended. A failure has a message.
struct Outcome {
  int status = 0;
  std::string message;
};

}  // namespace sinew
