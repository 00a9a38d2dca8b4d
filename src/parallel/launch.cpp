#include "parallel/launch.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "base/system.h"
#include "base/text.h"

namespace sinew {
namespace {

constexpr int kMostRanks = 65536;
constexpr int kUsualPort = 29500;
constexpr double kJoinTimeoutS = 120;
/// Containers start when their images have been pulled, which can be many minutes apart.
constexpr double kContainerJoinTimeoutS = 900;

/// What a launcher's variables say, before the flags have had their word.
struct Detected {
  Launch launch;
  /// Of the processes that the launcher has started on this node. 0 if it does not say.
  int local_size = 0;
};

class LauncherVariables {
 public:
  LauncherVariables(const Variables& variables, bool has_terminal)
      : variables_(&variables), has_terminal_(has_terminal) {}

  [[nodiscard]] bool has_terminal() const { return has_terminal_; }

  /// Of the first of `names` that is set.
  [[nodiscard]] std::string text(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (std::string value = (*variables_)(name); !value.empty()) return value;
    }
    return {};
  }

  [[nodiscard]] std::optional<std::int64_t> number(std::initializer_list<const char*> names,
                                                   std::int64_t most = kMostRanks) const {
    for (const char* name : names) {
      const std::string value(trim((*variables_)(name)));
      if (value.empty()) continue;
      std::int64_t number = 0;
      const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
      if (error != std::errc() || end != value.data() + value.size() || number < 0 ||
          number > most) {
        fail_usage("The environment variable {} is \"{}\", but must be a number from 0 to {}.",
                   name, value, most);
      }
      return number;
    }
    return std::nullopt;
  }

  [[nodiscard]] int count(std::initializer_list<const char*> names, int fallback) const {
    return static_cast<int>(number(names).value_or(fallback));
  }

 private:
  const Variables* variables_;
  bool has_terminal_;
};

std::optional<Detected> detect_torchrun(const LauncherVariables& given) {
  if (given.text({"RANK"}).empty() || given.text({"WORLD_SIZE"}).empty()) return std::nullopt;
  const std::string run = given.text({"TORCHELASTIC_RUN_ID"});
  Detected found{.launch = {.launcher = run.empty() ? "RANK and WORLD_SIZE" : "torchrun",
                            .rank = given.count({"RANK"}, 0),
                            .size = given.count({"WORLD_SIZE"}, 1),
                            .node = given.count({"GROUP_RANK"}, -1),
                            .port = kUsualPort},
                 .local_size = given.count({"LOCAL_WORLD_SIZE"}, 0)};
  if (const int restarts = given.count({"TORCHELASTIC_RESTART_COUNT"}, 0); restarts > 0) {
    found.launch.launcher += fmt::format(" (restart {})", restarts);
  }
  if (given.text({"TORCHELASTIC_USE_AGENT_STORE"}) == "True") {
    found.launch.meeting = Launch::Meeting::kAgentStore;
  }
  return found;
}

std::optional<Detected> detect_open_mpi(const LauncherVariables& given) {
  if (given.text({"OMPI_COMM_WORLD_SIZE"}).empty()) return std::nullopt;
  Detected found{.launch = {.launcher = "mpirun",
                            .rank = given.count({"OMPI_COMM_WORLD_RANK"}, 0),
                            .size = given.count({"OMPI_COMM_WORLD_SIZE"}, 1),
                            .has_one_log = true,
                            .meeting = Launch::Meeting::kFile,
                            .port = kUsualPort,
                            .job = given.text({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"})},
                 .local_size = given.count({"OMPI_COMM_WORLD_LOCAL_SIZE"}, 0)};
  // Open MPI names no host. Nodes share the working folder, if they can share a checkpoint.
  const fs::path folder =
      found.local_size == found.launch.size ? fs::temp_directory_path() : fs::current_path();
  const std::string job = found.launch.job.empty() ? fmt::to_string(getppid()) : found.launch.job;
  found.launch.file = folder / fmt::format(".sinew-{}-{}", getuid(), replace_all(job, "/", "_"));
  return found;
}

/// The `mpirun` of MPICH and its offspring. It names neither a host nor the job.
std::optional<Detected> detect_hydra(const LauncherVariables& given) {
  // Slurm can set the first of these too.
  if (given.text({"PMI_SIZE"}).empty() || given.text({"MPI_LOCALNRANKS"}).empty()) {
    return std::nullopt;
  }
  return Detected{.launch = {.launcher = "mpirun",
                             .rank = given.count({"PMI_RANK"}, 0),
                             .size = given.count({"PMI_SIZE"}, 1),
                             .has_one_log = true,
                             .port = kUsualPort},
                  .local_size = given.count({"MPI_LOCALNRANKS"}, 0)};
}

/// `srun --pty bash` is a step too, but what is typed into it runs once. The steps and jobs that
/// are started from there inherit its variables, though not its terminal.
bool is_typed_into_slurm_shell(const LauncherVariables& given) {
  return !given.text({"SLURM_PTY_PORT"}).empty() && given.has_terminal() &&
         given.text({"SLURM_TASK_PID"}) != fmt::to_string(getpid());
}

std::optional<Detected> detect_slurm(const LauncherVariables& given) {
  // The steps of a batch script and of `salloc`'s shell have numbers from here on.
  constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;
  constexpr std::int64_t kLargestId = 0xffffffff;
  const bool is_step =
      !given.text({"SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NODELIST"})
           .empty();
  if (!is_step || given.text({"SLURM_PROCID"}).empty() || is_typed_into_slurm_shell(given) ||
      given.text({"SLURM_STEP_ID", "SLURM_STEPID"}).starts_with('-')) {
    return std::nullopt;
  }
  const std::int64_t step = given.number({"SLURM_STEP_ID", "SLURM_STEPID"}, kLargestId).value_or(0);
  if (step >= kFirstSpecialStep) return std::nullopt;
  const std::int64_t job = given.number({"SLURM_JOB_ID", "SLURM_JOBID"}, kLargestId).value_or(0);
  const int size = given.count({"SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}, 1);
  const int nodes = given.count({"SLURM_STEP_NUM_NODES", "SLURM_NNODES"}, 0);
  // Below the ports that the kernel hands out, and other for each of a job's steps.
  const auto port = static_cast<int>(20000 + (((job * 17) + step) % 9000));
  return Detected{.launch = {.launcher = "srun",
                             .rank = given.count({"SLURM_PROCID"}, 0),
                             .size = size,
                             .node = given.count({"SLURM_NODEID"}, -1),
                             .has_one_log = true,
                             .host = first_slurm_host(given.text(
                                 {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST"})),
                             .port = port,
                             .job = fmt::format("{}.{}", job, step)},
                  .local_size = nodes > 0 ? (size + nodes - 1) / nodes : 0};
}

/// Its variables describe containers, each of which starts a rank for every card.
std::optional<Detected> detect_modelarts(const LauncherVariables& given) {
  const std::string hosts = given.text({"VC_WORKER_HOSTS"});
  if (hosts.empty() || given.text({"MA_NUM_HOSTS", "MA_NUM_GPUS"}).empty()) return std::nullopt;
  const int node = given.count({"VC_TASK_INDEX"}, 0);
  const auto listed = static_cast<int>(std::ranges::count(hosts, ',') + 1);
  return Detected{.launch = {.launcher = "ModelArts",
                             .rank = node,
                             .size = given.count({"MA_NUM_HOSTS", "VC_WORKER_NUM"}, listed),
                             .ranks_to_start = std::max(given.count({"MA_NUM_GPUS"}, 1), 1),
                             .node = node,
                             .host = std::string(trim(hosts.substr(0, hosts.find(',')))),
                             .port = kUsualPort,
                             .join_timeout_s = kContainerJoinTimeoutS},
                  .local_size = 1};
}

/// The processes that somebody else has started: a launcher, or the user on each node.
Detected detect_outer(const LaunchOptions& options, const LauncherVariables& given) {
  if (options.nnodes) {
    if (*options.nnodes > 1 && !options.node_rank) {
      fail_usage("--nnodes={} needs --node_rank: 0 on the node at --master_addr, then 1 and so on.",
                 *options.nnodes);
    }
    const int node = options.node_rank.value_or(0);
    if (node >= *options.nnodes) {
      fail_usage("--node_rank={} must be below --nnodes={}.", node, *options.nnodes);
    }
    return {.launch = {.launcher = "--nnodes",
                       .rank = node,
                       .size = *options.nnodes,
                       .ranks_to_start = 1,
                       .node = node,
                       .port = kUsualPort},
            .local_size = 1};
  }
  if (options.node_rank.value_or(0) > 0) fail_usage("--node_rank needs --nnodes.");
  for (const auto detect :
       {detect_torchrun, detect_open_mpi, detect_hydra, detect_slurm, detect_modelarts}) {
    const std::optional<Detected> found = detect(given);
    if (!found) continue;
    if (const Launch& launch = found->launch; launch.rank >= launch.size) {
      fail_usage("The variables of {} make this process number {} of {}, but they count from 0.",
                 launch.launcher, launch.rank, launch.size);
    }
    return *found;
  }
  return {.launch = {.launcher = "--nproc", .node = 0}, .local_size = 1};
}

/// With `--nproc`, each process that a launcher has started is a node's supervisor.
void add_own_ranks(Detected& found, std::optional<int> nproc) {
  Launch& launch = found.launch;
  if (nproc && found.local_size > 1) {
    if (*nproc == found.local_size) return;
    fail_usage(
        "{} has started {} processes on this node, but --nproc is {}. Leave --nproc out, or start "
        "one process on each node.",
        launch.launcher, found.local_size, *nproc);
  }
  if (nproc && (*nproc > 1 || launch.ranks_to_start > 0)) launch.ranks_to_start = *nproc;
  if (launch.ranks_to_start == 0) return;
  if (const int cores = usable_cores(); launch.ranks_to_start > std::max(16, 2 * cores)) {
    fail_usage("{} ranks are too many for the {} cores of this node. Lower --nproc.",
               launch.ranks_to_start, cores);
  }
  if (launch.size == 1) {
    launch.meeting = Launch::Meeting::kPort;
    launch.port = 0;
  }
  launch.node = launch.rank;
  launch.rank *= launch.ranks_to_start;
  launch.size *= launch.ranks_to_start;
  if (launch.size == 1) launch.ranks_to_start = 0;
}

void choose_meeting(Launch& launch, const LaunchOptions& options, const LauncherVariables& given) {
  const std::string host = given.text({"MASTER_ADDR"});
  // In a job of one node that torchrun has begun, this port is torchrun's own.
  const bool is_taken = launch.meeting != Launch::Meeting::kAgentStore &&
                        given.text({"TORCHELASTIC_USE_AGENT_STORE"}) == "True";
  const auto port = is_taken ? std::nullopt : given.number({"MASTER_PORT"}, 65535);
  if (!host.empty()) launch.host = host;
  if (port) launch.port = static_cast<int>(*port);
  if (launch.meeting == Launch::Meeting::kAgentStore && !options.master_port) return;

  if (!options.master_addr.empty()) launch.host = options.master_addr;
  if (options.master_port) launch.port = *options.master_port;
  const bool has_port = port || options.master_port;
  if (launch.meeting == Launch::Meeting::kFile &&
      (launch.is_one_node ? !has_port : launch.host.empty())) {
    return;
  }
  launch.meeting = Launch::Meeting::kPort;
  if (launch.is_one_node) launch.host = "127.0.0.1";
  if (launch.host.empty()) {
    fail_usage(
        "The job has {} ranks, but nothing says where rank 0 runs. Give every node the same "
        "--master_addr=HOST, or set MASTER_ADDR.",
        launch.size);
  }
}

}  // namespace

Json Launch::to_json() const {
  return {{"launcher", launcher},
          {"rank", rank},
          {"size", size},
          {"node", node},
          {"is_one_node", is_one_node},
          {"meeting", static_cast<int>(meeting)},
          {"host", host},
          {"port", port},
          {"file", file},
          {"job", job},
          {"join_timeout_s", join_timeout_s},
          {"rank_timeout_s", rank_timeout_s},
          {"stall_timeout_s", stall_timeout_s},
          {"listener", listener},
          {"report", report}};
}

Launch Launch::from_json(const Json& values) {
  const auto text = [&](const char* key) {
    return json_get<std::string>(values, key, kLaunchVariable);
  };
  const auto whole = [&](const char* key) { return json_get<int>(values, key, kLaunchVariable); };
  const auto real = [&](const char* key) { return json_get<double>(values, key, kLaunchVariable); };
  return {.launcher = text("launcher"),
          .rank = whole("rank"),
          .size = whole("size"),
          .node = whole("node"),
          .is_one_node = json_get<bool>(values, "is_one_node", kLaunchVariable),
          .meeting = static_cast<Meeting>(whole("meeting")),
          .host = text("host"),
          .port = whole("port"),
          .file = text("file"),
          .job = text("job"),
          .join_timeout_s = real("join_timeout_s"),
          .rank_timeout_s = real("rank_timeout_s"),
          .stall_timeout_s = real("stall_timeout_s"),
          .listener = whole("listener"),
          .report = whole("report")};
}

bool process_has_terminal() { return std::ifstream("/dev/tty").is_open(); }

Launch detect_launch(const LaunchOptions& options, const Variables& variables, bool has_terminal) {
  if (const std::string handed = variables(kLaunchVariable); !handed.empty()) {
    return Launch::from_json(parse_json(handed, kLaunchVariable));
  }
  const LauncherVariables given(variables, has_terminal);
  Detected found = detect_outer(options, given);
  Launch& launch = found.launch;
  launch.is_one_node = found.local_size == launch.size || launch.size == 1;
  add_own_ranks(found, options.nproc);
  if (launch.size == 1) return launch;
  choose_meeting(launch, options, given);
  launch.join_timeout_s =
      options.join_timeout.value_or(std::max(launch.join_timeout_s, kJoinTimeoutS));
  launch.rank_timeout_s = options.rank_timeout;
  launch.stall_timeout_s = options.stall_timeout;
  return launch;
}

std::string first_slurm_host(std::string_view list) {
  std::string host;
  for (std::size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      host += list[at];
      continue;
    }
    const std::size_t end = list.find(']', at);
    if (end == std::string_view::npos) fail_usage("Slurm's host list \"{}\" lacks a ].", list);
    host += list.substr(at + 1, list.find_first_of(",-]", at) - at - 1);
    at = end;
  }
  return host;
}

std::string name_ranks(std::span<const int> ranks) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += fmt::format("{}{}", first > 0 ? ", " : "", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

}  // namespace sinew
