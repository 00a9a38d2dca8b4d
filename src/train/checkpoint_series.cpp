#include "train/checkpoint_series.h"

#include <algorithm>
#include <cctype>
#include <chrono>
#include <ranges>
#include <thread>
#include <tuple>
#include <utility>

#include "base/log.h"
#include "train/file_parts.h"

namespace sinew {
namespace {

constexpr const char* kLockFile = ".sinew-run";
/// A new checkpoint brings its link along, and renaming that is what moves `last`. One that still
/// has it was completed just before a kill.
constexpr const char* kComingLink = ".last";

/// A damaged record matters only to whoever resumes that very checkpoint.
std::optional<CheckpointRecord> readable_record(const fs::path& checkpoint) {
  try {
    return CheckpointRecord::read(checkpoint);
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// A job that was killed a moment ago may still be letting go.
void take_lock(const FileLock& lock, const fs::path& output_dir) {
  constexpr int kTries = 30;
  for (int i = 0; i < kTries; ++i) {
    if (lock.try_lock()) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  fail("Another job is training in {}. Wait until it ends, or name another --output_dir.",
       output_dir);
}

/// A copy of a run often has a folder where the link was.
void make_way_for_link(const fs::path& link) {
  if (fs::is_symlink(link) || !fs::exists(link)) return;
  fs::path aside = link;
  for (int i = 1; fs::exists(aside); ++i) aside = fmt::format("{}.{}", link.string(), i);
  fs::rename(link, aside);
  log::warn("{} was not a link, and is now called {}.", link, aside.filename());
}

}  // namespace

void RetentionOptions::describe(Options& options) {
  options.add("keep_last", keep_last, "checkpoints to keep besides the best; 0 keeps all")
      .at_least(0)
      .alias("keep_last_n_checkpoints");
  options.add("best_metric", best_metric,
              "what checkpoints/best goes by: auto, none, or eval_loss, eval_loss_ema, pc_success "
              "or avg_sum_reward, whose every improvement is then saved");
}

std::string RetentionOptions::choose_metric(const std::vector<std::string>& measured) const {
  if (best_metric == "none") return {};
  if (best_metric == "auto") return measured.empty() ? "" : measured.front();
  if (std::ranges::find(measured, best_metric) != measured.end()) return best_metric;
  fail_usage(
      "--best_metric is {}, but this run measures {}. Losses need --dataset.eval_split (and "
      "eval_loss_ema needs --ema.enable=true), and rollouts need --env.type.",
      best_metric, measured.empty() ? "nothing" : fmt::to_string(fmt::join(measured, ", ")));
}

bool is_step_name(const std::string& name) {
  return std::ranges::all_of(name, [](unsigned char c) { return std::isdigit(c) != 0; });
}

// A folder that cannot be read must not pass for an empty one, or the run would start again over
// its own checkpoints.
std::vector<std::string> step_folders(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  const bool is_absent =
      error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory;
  if (std::error_code ignored; error && (!is_absent || fs::is_symlink(folder, ignored))) {
    fail("Cannot read {}: {}. Check that its disk is mounted, and its permissions.", folder,
         is_absent ? "it is a broken symbolic link" : error.message());
  }
  for (const fs::directory_entry& entry : entries) {
    std::string name = entry.path().filename().string();
    if (is_step_name(name) && entry.is_directory(error)) names.push_back(std::move(name));
  }
  std::ranges::sort(names, {},
                    [](const std::string& name) { return std::pair(name.size(), name); });
  return names;
}

bool is_better_value(const std::string& metric, double value, std::optional<double> than) {
  if (!than) return true;
  return metric.find("loss") != std::string::npos ? value <= *than : value >= *than;
}

void make_last(const fs::path& checkpoint) {
  const fs::path folder = checkpoint.parent_path();
  make_way_for_link(folder / "last");
  replace_symlink(folder / "last", checkpoint.filename());
  for (const std::string& name : step_folders(folder)) {
    std::error_code error;
    fs::remove(folder / name / kComingLink, error);
  }
}

bool awaits_link(const fs::path& checkpoint) {
  std::error_code error;
  return fs::is_symlink(checkpoint / kComingLink, error);
}

std::optional<fs::path> find_last_checkpoint(const fs::path& output_dir) {
  const fs::path folder = output_dir / "checkpoints";
  const std::vector<std::string> names = step_folders(folder);
  for (const std::string& name : names) {
    if (awaits_link(folder / name)) return folder / name;
  }
  if (std::error_code error; fs::exists(folder / "last", error)) return folder / "last";
  // A copy may lose the link, and its target may have been deleted.
  std::optional<fs::path> newest;
  std::int64_t newest_attempt = 0;
  for (const std::string& name : names) {
    const std::optional<CheckpointRecord> record = readable_record(folder / name);
    if (record && record->attempt() < newest_attempt) continue;
    if (record) newest_attempt = record->attempt();
    newest = folder / name;
  }
  return newest;
}

RunLock::RunLock(const fs::path& output_dir) : output_dir_(output_dir) {
  make_folder(output_dir);
  // The job that held it before may have deleted the file that is locked here.
  while (!lock_ || !marks(output_dir)) take_lock(lock_.emplace(output_dir / kLockFile), output_dir);
  std::error_code error;
  for (const fs::directory_entry& entry :
       fs::directory_iterator(output_dir / "checkpoints", error)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') && name.ends_with(".tmp")) fs::remove_all(entry.path(), error);
  }
}

RunLock::~RunLock() {
  std::error_code error;
  const fs::directory_iterator entries(output_dir_, error);
  if (std::distance(entries, {}) == 1) fs::remove(output_dir_ / kLockFile, error);
}

void RunLock::require_free(const fs::path& output_dir) {
  if (marks(output_dir)) take_lock(FileLock(output_dir / kLockFile), output_dir);
}

bool RunLock::marks(const fs::path& output_dir) {
  std::error_code error;
  return fs::exists(output_dir / kLockFile, error);
}

CheckpointSeries::CheckpointSeries(const fs::path& output_dir, Settings settings)
    : folder_(output_dir / "checkpoints"), settings_(std::move(settings)) {
  const fs::path& resumed = settings_.resumed_checkpoint;
  std::error_code error;
  const bool goes_on_here = fs::equivalent(resumed.parent_path(), folder_, error);
  const std::optional<CheckpointRecord> start =
      goes_on_here ? CheckpointRecord::read(resumed) : std::nullopt;
  if (start) {
    earlier_attempts_ = start->attempts;
    attempt_ = start->attempt() + 1;
  }
  attempt_ = std::max(attempt_, settings_.attempts_elsewhere + 1);
  if (goes_on_here && is_step_name(resumed.filename().string())) {
    make_way_for_link(folder_ / "last");
    replace_symlink(folder_ / "last", resumed.filename());
  }
  for (const std::string& name : step_folders(folder_)) {
    fs::remove(folder_ / name / kComingLink, error);
    std::optional<CheckpointRecord> record = readable_record(folder_ / name);
    if (!record) continue;
    attempt_ = std::max(attempt_, record->attempt() + 1);
    record->files.clear();
    if (start && start->follows(*record)) members_.push_back({name, std::move(*record)});
  }
  std::ranges::stable_sort(members_, {}, [](const Member& member) { return member.record.step; });
  link_best();
}

bool CheckpointSeries::is_better(double value, std::optional<double> than) const {
  return is_better_value(settings_.metric, value, than);
}

const CheckpointSeries::Member* CheckpointSeries::best() const {
  const Member* best = nullptr;
  std::optional<double> value;
  for (const Member& member : members_) {
    const auto found = member.record.measurements.find(settings_.metric);
    if (found == member.record.measurements.end() || !is_better(found->second, value)) continue;
    if (!fs::exists(folder_ / member.name)) continue;
    best = &member;
    value = found->second;
  }
  return best;
}

std::optional<double> CheckpointSeries::best_value() const {
  const Member* member = best();
  if (member == nullptr) return std::nullopt;
  return member->record.measurements.at(settings_.metric);
}

void CheckpointSeries::link_best() const {
  if (settings_.metric.empty()) return;
  const fs::path link = folder_ / "best";
  if (const Member* member = best()) {
    make_way_for_link(link);
    replace_symlink(link, member->name);
  } else if (fs::is_symlink(link) && readable_record(link)) {
    fs::remove(link);
  }
}

void CheckpointSeries::commit(AtomicFolder& folder, const std::string& name,
                              CheckpointRecord record) {
  record.attempts = earlier_attempts_;
  record.attempts[attempt_] = record.step;
  record.write(folder.temporary_path());
  replace_symlink(folder.temporary_path() / kComingLink, name);
  folder.commit();
  record.files.clear();
  members_.push_back({name, std::move(record)});
  link_best();
  make_way_for_link(folder_ / "last");
  fs::rename(folder_ / name / kComingLink, folder_ / "last");
  OpenFile(folder_, OpenFile::Use::kRead).sync();
  prune();
}

void CheckpointSeries::prune() {
  const Member* const best_member = best();
  std::vector<Member> kept;
  std::int64_t regular = 0;
  for (const Member& member : members_ | std::views::reverse) {
    const bool is_recent =
        !member.record.is_extra && (++regular <= settings_.keep_last || settings_.keep_last == 0);
    const fs::path path = folder_ / member.name;
    if (kept.empty() || is_recent || &member == best_member || fs::is_symlink(path)) {
      kept.push_back(member);
      continue;
    }
    // Somebody may have put another folder in its place.
    const std::optional<CheckpointRecord> found = readable_record(path);
    if (!found || found->attempts != member.record.attempts) continue;
    // It leaves whole, as it came.
    const fs::path hidden = folder_ / fmt::format(".{}.tmp", member.name);
    std::error_code error;
    fs::rename(path, hidden, error);
    if (!error) fs::remove_all(hidden, error);
    if (error) log::warn("Cannot delete the old checkpoint {}: {}.", path, error.message());
  }
  members_.assign(kept.rbegin(), kept.rend());
}

}  // namespace sinew
