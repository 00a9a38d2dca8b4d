#include "parallel/job.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "base/log.h"
#include "base/log_output.h"
#include "base/progress.h"
#include "base/system.h"
#include "base/text.h"
#include "device/card.h"
#include "device/gpu.h"
#include "parallel/connection.h"
#include "parallel/seats.h"
#include "parallel/supervisor.h"

namespace sinew {
namespace {

World::Connection* job_connection = nullptr;

constexpr std::array kPlacementVariables{
    "CUDA_VISIBLE_DEVICES",      "HIP_VISIBLE_DEVICES",    "ROCR_VISIBLE_DEVICES",
    "ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME",
    "HCCL_SOCKET_IFNAME",        "OMP_NUM_THREADS",        "SLURM_JOB_ID"};

/// Gloo holds a socket for every other rank.
void allow_all_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void discard_standard_output() {
  static_cast<void>(std::fflush(stdout));
  const Descriptor nowhere(open("/dev/null", O_WRONLY | O_CLOEXEC));
  dup2(nowhere.get(), STDOUT_FILENO);
}

/// Fails unless it ends with `arguments`, as then another program is calling the library.
std::vector<std::string> own_command_line(std::span<const std::string> arguments) {
  std::vector<std::string> words;
  std::ifstream file("/proc/self/cmdline");
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  if (words.size() <= arguments.size() ||
      !std::ranges::equal(std::span(words).last(arguments.size()), arguments)) {
    fail_usage(
        "--nproc starts this program again for each rank, so it must be on the program's own "
        "command line.");
  }
  return words;
}

void warn_of_unused_tasks() {
  const std::string tasks = process_variable("SLURM_NTASKS");
  if (tasks.empty() || tasks == "1" || !process_variable("SLURM_STEP_NUM_TASKS").empty()) return;
  log::warn(
      "Slurm has reserved {} tasks, but this is one process. To use them, put `srun` before the "
      "command.",
      tasks);
}

std::vector<Allotment> exchange_allotments(const Allotment& own) {
  const Json sent{own.host,         own.boot, format_core_list(own.cores),
                  own.usable_cores, own.card, own.card_node};
  std::vector<Allotment> ranks;
  for (const std::string& text : world().exchange(dump_json(sent))) {
    const Json got = parse_json(text, "a rank's cores");
    ranks.push_back({.host = got[0],
                     .boot = got[1],
                     .cores = parse_core_list(got[2].get<std::string>()),
                     .usable_cores = got[3],
                     .card = got[4],
                     .card_node = got[5]});
  }
  return ranks;
}

void try_all_reduce(c10::Device device, std::string_view library) {
  const int size = world().size();
  // Not every vendor's library sums 64-bit numbers.
  const at::Tensor sum = at::full({1}, world().rank() + 1, at::kInt).to(device);
  world().all_reduce(sum).wait();
  const auto got = sum.cpu().item<std::int64_t>();
  if (const std::int64_t right = std::int64_t{size} * (size + 1) / 2; got != right) {
    fail("A trial all-reduce through {} gave {}, not {}. Check the cards and their links.", library,
         got, right);
  }
}

std::string describe_seat(const Seat& seat, c10::Device device) {
  const Card* card = card_of(device);
  return fmt::format("rank {}: {}, process {}, {}{}, {} thread{} on cores {}{}", world().rank(),
                     host_name(), getpid(), device.str(),
                     card != nullptr ? " (" + card->properties().name + ")" : "", thread_count(),
                     thread_count() == 1 ? "" : "s", format_core_list(seat.cores),
                     seat.nodes.empty() ? "" : " (NUMA node " + format_core_list(seat.nodes) + ")");
}

void open_log_in(const fs::path& folder, const Launch& launch) {
  report_log_folder(launch, log::open_file(folder));
}

/// What somebody needs to know who has only this rank's file.
void log_start(std::span<const std::string> arguments, const Launch& launch) {
  std::string line = "sinew";
  for (const std::string& word : arguments) line += " " + shell_quote(word);
  std::error_code ignored;
  log::debug("Sinew {} in {}: {}", version(), fs::current_path(ignored), line);
  log::debug("Process {} on {}: {}, {} usable cores, {} of memory available", getpid(), host_name(),
             cpu_name(), usable_cores(),
             format_bytes(static_cast<double>(available_memory_bytes())));
  for (const char* name : kPlacementVariables) {
    if (const char* value = std::getenv(name)) log::debug("{}={}", name, value);
  }
  if (launch.size == 1) return;
  log::debug("Rank {} of {}, started by {}. The ranks meet at {}", launch.rank, launch.size,
             launch.launcher,
             launch.meeting == Launch::Meeting::kFile
                 ? launch.file
                 : fmt::format("{}:{}", launch.host, launch.port));
}

}  // namespace

Membership::Membership(const Launch& launch, const LogOptions& logging) {
  // The environment is changed before there are threads to read it.
  unsetenv(kLaunchVariable);
  if (launch.is_one_node) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  allow_all_open_files();
  auto connection = std::make_unique<World::Connection>(launch);
  connection_ = job_connection = connection.get();
  world_ = std::make_unique<World>(std::move(connection));
  set_world(world_.get());
  Link& link = connection_->link();
  log::set_rank(launch.rank, link.node());
  link.set_printing(logging.prints(link.node(), link.local_rank()));
  if (!world_->is_leader()) discard_standard_output();
  try {
    connection_->connect_hosts();
    world_->require_same("program", {{"the version of Sinew", version()}});
  } catch (const Error& error) {
    leave({.status = 1, .message = error.what()});
  }
}

Membership::~Membership() {
  set_world(nullptr);
  job_connection = nullptr;
}

void Membership::leave(const Outcome& outcome) {
  const bool is_printed = std::fflush(stdout) == 0;
  Link& link = connection_->link();
  if (!outcome.message.empty()) link.fail(outcome);
  if (!is_printed) link.fail({1, "Cannot write the result to standard output. Is the disk full?"});
  connection_->finish();
}

Outcome run_on_ranks(std::span<const std::string> arguments,
                     const std::function<Outcome()>& command) {
  if (job_connection != nullptr) return command();
  const LaunchOptions options = LaunchOptions::among(arguments);
  log::Settings logging = options.log.settings();
  log::begin(logging);
  const Launch launch = detect_launch(options);
  log::set_rank(launch.rank, std::max(launch.node, 0));
  if (launch.ranks_to_start > 0) return supervise(launch, own_command_line(arguments));

  if (launch.size == 1 && !options.log.prints(0, 0)) {
    logging.console_level = log::Level::kError;
    log::begin(logging);
  }
  // A folder that is already there can take even the error of a command that is refused.
  if (std::error_code ignored; fs::is_directory(logging.folder, ignored)) {
    open_log_in(logging.folder, launch);
  }
  if (launch.size == 1) {
    log_start(arguments, launch);
    if (!options.nproc && !options.nnodes) warn_of_unused_tasks();
    return command();
  }

  std::optional<Membership> membership;
  try {
    membership.emplace(launch, options.log);
  } catch (const Error& error) {
    report_failure(launch, error.what());
    return {.status = 1};
  }
  log_start(arguments, launch);
  const Outcome outcome = command();
  membership->leave(outcome);
  return outcome;
}

void open_rank_log(const fs::path& output_dir) {
  open_log_in(output_dir / "logs",
              job_connection != nullptr ? job_connection->link().launch() : Launch());
}

void warn_if_launched(std::string_view command) {
  Launch launch;
  try {
    launch = detect_launch({});
  } catch (const UsageError&) {
    // Such a command has no use for the variables, right or wrong.
    return;
  }
  if (launch.size == 1 || launch.rank > 0 || launch.ranks_to_start > 0) return;
  log::warn(
      "`{}` does not divide its work: each of the {} processes of {} does all of it. Start it "
      "once, or give each its own output.",
      command, launch.size, launch.launcher);
}

void start_rank(const RuntimeOptions& runtime, const LaunchOptions& launch,
                std::string_view device) {
  const World& job = world();
  if (job.size() == 1) {
    start_runtime(runtime);
    log::debug("Device {}, {} threads", device.empty() ? "auto" : device, thread_count());
    return;
  }
  const std::vector<Allotment> ranks =
      exchange_allotments(own_allotment(choose_card_for_rank(device, job.local_rank())));
  require_own_cards(ranks);
  // Before OpenMP starts, since it notes the mask for its threads.
  const Seat seat =
      choose_seat(ranks, job.rank(), launch.bind_numa ? numa_nodes() : std::vector<NumaNode>());
  if (!seat.nodes.empty()) bind_to_cores(seat.cores);
  RuntimeOptions own = runtime;
  if (own.threads == 0) own.threads = seat.threads;
  start_runtime(own);

  const c10::Device opened = open_device(device);
  job.require_same("devices", {{"the device", c10::DeviceTypeName(opened.type(), true)}});
  const std::string own_seat = describe_seat(seat, opened);
  log::debug("Number {} of {} on node {} is {}", job.local_rank(), job.local_size(),
             job_connection->link().node(), own_seat);
  log::info("{} ranks, started by {}:\n  {}", job.size(), job_connection->link().launch().launcher,
            fmt::join(job.exchange(own_seat), "\n  "));
  const std::string library = job_connection->connect_device(opened);
  try_all_reduce(opened, library);
  log::info("A trial all-reduce through {} worked.", library);
}

}  // namespace sinew
