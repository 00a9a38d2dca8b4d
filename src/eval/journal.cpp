#include "eval/journal.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/log.h"
#include "base/log_output.h"
#include "eval/protocol.h"

namespace sinew {
namespace {

constexpr int kJournalVersion = 1;
constexpr std::size_t kListedDifferences = 12;

/// Fails on a difference, but not in where and how fast the work is done, nor in `also_free`.
void require_same_protocol(const fs::path& folder, const Json& earlier, const Json& present,
                           std::vector<std::string_view> also_free) {
  also_free.insert(also_free.end(), {"cpu", "threads", "policy.path", "policy.device",
                                     "policy.batch_size", "policy.overlap"});
  const std::vector<ProtocolDifference> differences =
      protocol_differences(earlier, present, also_free);
  if (differences.empty()) return;
  const auto shown = [](const Json& value) {
    return value.is_null() ? "absent" : fmt::format("{:.400}", dump_json(value));
  };
  std::string list;
  for (std::size_t i = 0; i < std::min(differences.size(), kListedDifferences); ++i) {
    const auto& [name, was, is] = differences[i];
    list += name == "policy.digest"
                ? "  the checkpoint's weights or settings are other ones\n"
                : fmt::format("  {} was {}, and is now {}\n", name, shown(was), shown(is));
  }
  if (differences.size() > kListedDifferences) {
    list += fmt::format("  and {} more\n", differences.size() - kListedDifferences);
  }
  fail(
      "{} holds an unfinished evaluation with other settings:\n{}Repeat its command to go on with "
      "it, or name a new folder with --output_dir.",
      folder, list);
}

/// Those that `AtomicFile` was still writing.
void remove_temporary_files(const fs::path& folder) {
  std::vector<fs::path> left;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(".eval_") && name.ends_with(".tmp")) left.push_back(entry.path());
  }
  for (const fs::path& path : left) fs::remove(path, ignored);
}

bool has_bytes(const fs::path& path) {
  std::error_code error;
  return fs::file_size(path, error) > 0 && !error;
}

fs::path journal_in(const fs::path& folder) {
  std::error_code ignored;
  if (!fs::exists(folder / kEvalJournalFile, ignored) && !log::holds_only_logs(folder)) {
    require_new_folder(folder, "--output_dir");
  }
  make_folder(folder);
  return folder / kEvalJournalFile;
}

}  // namespace

EvalJournal::EvalJournal(fs::path folder)
    : folder_(std::move(folder)), path_(journal_in(folder_)), lock_(path_) {
  // It is gone again if the other process has just finished.
  if (!lock_.try_lock() || !fs::exists(path_)) {
    fail(
        "Another `sinew eval` is writing to {}. Let it end, or name a new folder with "
        "--output_dir.",
        folder_);
  }
  read();
}

EvalJournal::~EvalJournal() {
  if (!has_bytes(path_)) remove();
}

void EvalJournal::read() {
  const std::string text = read_file(path_);
  std::size_t number = 0;
  for (std::size_t end = text.find('\n'); end != std::string::npos;
       end = text.find('\n', whole_bytes_)) {
    const std::string_view line = std::string_view(text).substr(whole_bytes_, end - whole_bytes_);
    whole_bytes_ = end + 1;
    const std::string source = fmt::format("{} line {}", path_, ++number);
    if (number == 1) {
      const Json header = parse_json(line, source);
      if (const int version = json_get<int>(header, "version", source); version > kJournalVersion) {
        fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", path_,
             version, kJournalVersion);
      }
      protocol_ = json_member(header, "protocol", source);
      continue;
    }
    try {
      const Json row = parse_json(line, source);
      EpisodeResult episode = episode_from_json(row, path_, source);
      eval_s_ = json_get<double>(row, "eval_s", source);
      // A power cut can take a video and leave its line. That episode is run again.
      if (episode.video.empty() || has_bytes(episode.video))
        episodes_.push_back(std::move(episode));
    } catch (const Error&) {
      log::warn("{} is damaged, so its episode is run again.", source);
    }
  }
}

void EvalJournal::check(const Json& protocol) const {
  if (episodes_.empty()) return;
  require_same_protocol(folder_, protocol_, protocol, {"policy.precision", "policy.speedups"});
}

void EvalJournal::begin(const Json& protocol) {
  if (episodes_.empty()) {
    whole_bytes_ = 0;
    eval_s_ = 0;
  } else {
    require_same_protocol(folder_, protocol_, protocol, {});
  }
  std::error_code error;
  fs::resize_file(path_, whole_bytes_, error);
  if (error) fail_to_write(path_, error.value());
  remove_temporary_files(folder_);
  if (whole_bytes_ > 0) return;
  append_to_file(path_, dump_json({{"version", kJournalVersion}, {"protocol", protocol}}) + "\n");
}

void EvalJournal::add(const EpisodeResult& episode, double eval_s) {
  Json row = episode_to_json(episode, folder_);
  row["eval_s"] = eval_s;
  append_to_file(path_, dump_json(row) + "\n");
}

void EvalJournal::remove() {
  std::error_code ignored;
  fs::remove(path_, ignored);
}

}  // namespace sinew
