#include "cli/remote.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/log_output.h"
#include "base/text.h"
#include "eval/journal.h"
#include "parallel/world.h"
#include "train/mirror_fetch.h"
#include "train/mirror_run.h"

namespace sinew {
namespace {

constexpr double kSecondsInADay = 86'400;

std::string text_or_nothing(const fs::path& file) {
  std::error_code error;
  return fs::exists(file, error) ? "+" + read_file(file) : "";
}

/// Those that `sinew sync` needs to reach the bucket as this command does.
std::string store_flags() {
  const auto values_of = [](StoreOptions store) {
    Options options;
    store.describe(options);
    return options.to_json();
  };
  const Json defaults = values_of({});
  const Json values = values_of(store_options());
  std::string flags;
  for (const auto& [name, value] : values.items()) {
    if (value == defaults[name]) continue;
    const std::string text = value.is_string() ? value.get<std::string>() : dump_json(value);
    flags += " " + shell_quote(fmt::format("--remote.{}={}", name, text));
  }
  return flags;
}

}  // namespace

void RemoteOptions::describe(Options& options) {
  options.add("url", url, "s3://BUCKET/PREFIX or obs://BUCKET/PREFIX: mirrors the output there");
  options.add("interval_s", interval_s, "seconds between uploads; a checkpoint goes at once")
      .at_least(0.1)
      .at_most(kSecondsInADay);
  options
      .add(
          "keep_last", keep_last,
          "checkpoints that the bucket keeps besides the best; 0 keeps all; by default --keep_last")
      .at_least(0);
  options
      .add("ranks", ranks,
           "whose nodes send their files, where those have disks of their own; by default all. "
           "Rank 0 always does")
      .at_least(0);
  options.add("final_wait_s", final_wait_s, "seconds that the last upload may make no progress")
      .above(0)
      .at_most(kSecondsInADay);
}

std::string RemoteOptions::flags() const {
  return is_on() ? " " + shell_quote("--remote.url=" + url) + store_flags() : "";
}

void RemoteOptions::check() const {
  if (!is_on()) return;
  const ObjectUrl target = place();
  for (const int rank : ranks.value_or(std::vector<int>())) {
    if (rank < world().size()) continue;
    fail_usage("--remote.ranks names rank {}, and the last is {}.", rank, world().size() - 1);
  }
  if (world().is_leader()) ObjectStore(target).check(target.prefix(), StoreAccess::kWrite);
  world().barrier();
}

Remote::Remote(RemoteOptions options) : options_(std::move(options)) {}

Remote::~Remote() = default;

int Remote::sync_after(const std::function<int()>& command) {
  int status = 0;
  try {
    status = command();
  } catch (const std::exception& error) {
    if (last_task_) log::record_error(error.what());
    if (const auto problem = finish()) log::write(log::Level::kError, *problem);
    throw;
  }
  if (const auto problem = finish()) fail("{}", *problem);
  return status;
}

std::int64_t Remote::start_for_run(const fs::path& output_dir, std::int64_t keep_last,
                                   const std::string& metric) {
  folder_ = output_dir;
  url_ = options_.place();
  std::int64_t attempts = 0;
  if (world().is_leader()) {
    const MirroredRun mirrored(ObjectStore(url_), url_);
    require_same_run(mirrored, url_, folder_);
    fetch_best_checkpoint(mirrored, url_, folder_, metric);
    fetch_logs(url_, folder_);
    for (const auto& [name, checkpoint] : mirrored.complete) {
      attempts = std::max(attempts, checkpoint.record.attempt());
    }
    auto uploader = std::make_unique<RunUploader>(
        RunUploader::Settings{.output_dir = folder_,
                              .url = url_,
                              .keep_last = options_.keep_last.value_or(keep_last),
                              .metric = metric},
        mirrored);
    run_ = uploader.get();
    start(std::move(uploader));
  }
  start_on_other_nodes(MirrorClaim::kFile);
  return attempts;
}

void Remote::start_for_evaluation(const fs::path& output_dir) {
  if (!options_.is_on()) return;
  folder_ = output_dir;
  url_ = options_.place();
  if (world().is_leader()) {
    constexpr const char* kResults = "eval_info.json";
    const ObjectStore store(url_);
    // Its log would replace the run's.
    if (store.head((url_ / MirrorClaim::kFile).key) || store.head((url_ / kMetricsFile).key)) {
      fail("{} holds a training run. Name a new place with --remote.url, such as {}.", url_.text(),
           (url_ / "evaluation").text());
    }
    if (!fs::exists(folder_ / kResults) && store.head((url_ / kResults).key)) {
      fail("{} holds the results of another evaluation. Name a new place with --remote.url.",
           url_.text());
    }
    start(std::make_unique<FolderUploader>(FolderUploader::Settings{
        .folder = folder_, .url = url_, .skips = [](const std::string& name) {
          return name == kEvalJournalFile;
        }}));
  }
  start_on_other_nodes(kEvalJournalFile);
}

void Remote::start_on_other_nodes(const std::string& sign) {
  const World& job = world();
  const std::string leaders = job.from_leader([&] { return text_or_nothing(folder_ / sign); });
  const std::string node_leader = std::to_string(job.rank() - job.local_rank());
  const bool is_chosen =
      !options_.ranks || std::ranges::find(*options_.ranks, job.rank()) != options_.ranks->end();
  const std::vector<std::string> nodes = job.exchange(is_chosen ? node_leader : "");
  if (!job.is_leader() && job.local_rank() == 0 && text_or_nothing(folder_ / sign) != leaders &&
      std::ranges::find(nodes, node_leader) != nodes.end()) {
    url_ = url_ / fmt::format("nodes/rank-{}", job.rank());
    ObjectStore(url_).check(url_.prefix(), StoreAccess::kWrite);
    fetch_logs(url_, folder_);
    // Checkpoints on this disk are from a time when it was rank 0's.
    start(std::make_unique<FolderUploader>(FolderUploader::Settings{
        .folder = folder_, .url = url_, .skips = [](const std::string& name) {
          return name == "checkpoints";
        }}));
  }
  interrupts_.emplace();
  job.barrier();
}

void Remote::start(std::unique_ptr<Uploader> uploader) {
  log::info("Mirroring {} to {}", folder_, url_.text());
  mirror_ = std::make_unique<Mirror>(std::move(uploader), url_.text(), options_.interval_s);
  last_task_.emplace([this] {
    if (const auto problem = finish()) log::write(log::Level::kError, *problem);
  });
}

std::optional<std::string> Remote::finish() {
  const std::scoped_lock lock(finishing_);
  const std::unique_ptr<Mirror> mirror = std::move(mirror_);
  if (!mirror) return std::nullopt;
  log::info("Sending what is left to {}", url_.text());
  const std::optional<std::string> reason = mirror->finish(options_.final_wait_s);
  if (!reason) return std::nullopt;
  const bool is_displaced = run_ != nullptr && run_->is_displaced();
  return fmt::format(
      "The final sync to {} failed. {}\nThe files are still in {}. To finish the job{}:\n  sinew "
      "sync {} {}{}",
      url_.text(), *reason, folder_, is_displaced ? " in a new place" : "",
      shell_quote(fs::absolute(folder_).string()), is_displaced ? "URL" : shell_quote(url_.text()),
      store_flags());
}

}  // namespace sinew
