#include "train/checkpoint_record.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cmath>

#include "base/json.h"
#include "base/log.h"
#include "base/progress.h"
#include "parallel/world.h"
#include "train/file_parts.h"
#include "train/learner.h"

namespace sinew {
namespace {

constexpr int kRecordVersion = 1;
constexpr std::string_view kCopyPrefix = ".copy.";
constexpr std::int64_t kTransferBytes = 8 << 20;

using FileSizes = std::map<std::string, std::int64_t>;

FileSum parse_file_sum(const Json& entry, const std::string& source) {
  FileSum sum{.bytes = json_get<std::int64_t>(entry, "bytes", source)};
  const auto digits = json_get<std::string>(entry, "checksum", source);
  if (std::from_chars(digits.data(), digits.data() + digits.size(), sum.checksum, 16).ec !=
      std::errc()) {
    fail("{} holds the checksum \"{}\". Restore the file.", source, digits);
  }
  return sum;
}

[[noreturn]] void fail_as_incomplete(const fs::path& checkpoint, std::string_view file,
                                     std::string_view fault) {
  fail(
      "The checkpoint {} cannot be resumed: {} {}. Restore that file, or move the checkpoint out "
      "of its run to go on from the one before. If the change is meant, delete its {}.",
      checkpoint, file, fault, kRecordFile);
}

/// Empty if the folder is not there.
FileSizes files_under(const fs::path& folder) {
  FileSizes sizes;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder, error)) {
    if (!entry.is_regular_file(error)) continue;
    sizes[entry.path().lexically_relative(folder).string()] =
        static_cast<std::int64_t>(entry.file_size(error));
  }
  return sizes;
}

/// Equal on two nodes only if they see the same checkpoint.
std::string describe_contents(const fs::path& checkpoint) {
  const FileSizes sizes = files_under(checkpoint);
  const fs::path position = fs::path(kStateFolder) / "training_step.json";
  Json description{{"sizes", sizes}};
  for (const std::string& name : {std::string(kRecordFile), position.string()}) {
    if (sizes.contains(name)) description[name] = read_file(checkpoint / name);
  }
  return dump_json(description);
}

/// Of the ranks that share a disk, the one that makes the folder.
bool becomes_receiver(const fs::path& place) {
  make_folder(place.parent_path());
  std::error_code error;
  if (!fs::create_directory(place, error)) {
    if (error) fail_to_write(place, error.value());
    return false;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(place.parent_path())) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with(kCopyPrefix) && name.ends_with(".tmp") && name != place.filename()) {
      fs::remove_all(entry.path(), error);
    }
  }
  return true;
}

/// From the leader to the ranks that have a `destination`.
void send_file(const fs::path& source, const fs::path& destination, std::int64_t bytes) {
  std::optional<OpenFile> file;
  if (world().is_leader()) file.emplace(source, OpenFile::Use::kRead);
  if (!destination.empty()) {
    OpenFile::create(destination, bytes);
    file.emplace(destination, OpenFile::Use::kWrite);
  }
  const at::Tensor buffer = at::empty({std::min(bytes, kTransferBytes)}, at::kByte);
  auto* start = static_cast<char*>(buffer.mutable_data_ptr());
  for (std::int64_t offset = 0; offset < bytes; offset += kTransferBytes) {
    const std::int64_t count = std::min(kTransferBytes, bytes - offset);
    if (world().is_leader()) file->read(offset, {start, start + count});
    world().broadcast(buffer.narrow(0, 0, count), 0).wait();
    if (!destination.empty()) file->write(offset, {start, start + count});
  }
}

}  // namespace

std::optional<CheckpointRecord> CheckpointRecord::read(const fs::path& checkpoint) {
  const fs::path path = checkpoint / kRecordFile;
  if (std::error_code error; !fs::exists(path, error)) return std::nullopt;
  return parse(read_file(path), path.string());
}

CheckpointRecord CheckpointRecord::parse(std::string_view text, const std::string& source) {
  const Json json = parse_json(text, source);
  if (const int version = json_get<int>(json, "version", source); version > kRecordVersion) {
    fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", source, version,
         kRecordVersion);
  }
  CheckpointRecord record{
      .step = json_get<std::uint32_t>(json, "step", source),
      .is_extra = json_get<bool>(json, "is_extra", source),
      .measurements = json_get<std::map<std::string, double>>(json, "measurements", source)};
  for (const Json& entry : json_get<std::vector<Json>>(json, "attempts", source)) {
    record.attempts[json_get<std::uint32_t>(entry, "attempt", source)] =
        json_get<std::uint32_t>(entry, "step", source);
  }
  if (record.attempts.empty()) fail("{} lists no attempt. Restore the file.", source);
  for (const auto& [name, entry] : json_get<std::map<std::string, Json>>(json, "files", source)) {
    path_inside(fs::path(source).parent_path(), name, source);
    record.files[name] = entry.is_null() ? std::optional<FileSum>() : parse_file_sum(entry, source);
  }
  return record;
}

void CheckpointRecord::write(const fs::path& checkpoint) const {
  Json json{{"version", kRecordVersion},      {"step", step},
            {"attempts", Json::array()},      {"is_extra", is_extra},
            {"measurements", Json::object()}, {"files", Json::object()}};
  for (const auto& [number, last_step] : attempts) {
    json["attempts"].push_back({{"attempt", number}, {"step", last_step}});
  }
  for (const auto& [name, value] : measurements) {
    if (std::isfinite(value)) json["measurements"][name] = value;
  }
  for (const auto& [name, sum] : files) {
    Json& entry = json["files"][name];
    if (sum) entry = {{"bytes", sum->bytes}, {"checksum", fmt::format("{:016x}", sum->checksum)}};
  }
  write_json(checkpoint / kRecordFile, json);
}

bool CheckpointRecord::follows(const CheckpointRecord& other) const {
  const auto found = attempts.find(other.attempt());
  return found != attempts.end() && other.step <= found->second;
}

void check_checkpoint_files(const fs::path& checkpoint) {
  const std::optional<CheckpointRecord> record = CheckpointRecord::read(checkpoint);
  if (!record) return;
  for (const auto& [name, sum] : record->files) {
    std::error_code error;
    const auto bytes = static_cast<std::int64_t>(fs::file_size(checkpoint / name, error));
    if (error) fail_as_incomplete(checkpoint, name, "is missing");
    if (sum && bytes != sum->bytes) {
      fail_as_incomplete(
          checkpoint, name,
          fmt::format("has {} bytes, where {} were saved: it is {}", bytes, sum->bytes,
                      bytes < sum->bytes ? "truncated" : "another file"));
    }
  }
  if (const auto step = read_position(checkpoint / kStateFolder).step; step != record->step) {
    fail_as_incomplete(checkpoint, "training_state/training_step.json",
                       fmt::format("is from step {}, and not from step {}", step, record->step));
  }
}

void check_checkpoint_contents(const fs::path& checkpoint) {
  const std::optional<CheckpointRecord> record = CheckpointRecord::read(checkpoint);
  if (!record) return;
  for (const auto& [name, expected] : record->files) {
    if (!expected) continue;
    const OpenFile file(checkpoint / name, OpenFile::Use::kRead);
    const std::int64_t first = expected->bytes * world().rank() / world().size();
    const std::int64_t last = expected->bytes * (world().rank() + 1) / world().size();
    std::atomic<std::uint64_t> own = 0;
    at::parallel_for(first, last, kTransferBytes, [&](std::int64_t begin, std::int64_t end) {
      own += file.checksum(begin, end);
    });
    std::uint64_t sum = 0;
    for (const std::string& part : world().exchange(std::to_string(own))) sum += std::stoull(part);
    if (sum != expected->checksum) {
      fail_as_incomplete(fs::path(world().exchange(checkpoint.string()).front()), name,
                         "is damaged, or is from another run or step (its checksum differs)");
    }
  }
}

std::shared_ptr<const fs::path> share_checkpoint(const fs::path& checkpoint,
                                                 const fs::path& output_dir) {
  if (world().size() == 1) return std::make_shared<fs::path>(checkpoint);
  const std::string own = describe_contents(checkpoint);
  const std::string leaders = world().from_leader([&] { return std::string(own); });
  if (!world().any(own != leaders)) return std::make_shared<fs::path>(checkpoint);

  const fs::path place = output_dir / world().from_leader([] {
    return fmt::format("{}{}-{}.tmp", kCopyPrefix, ::getpid(),
                       std::chrono::system_clock::now().time_since_epoch().count());
  });
  const bool receives = own != leaders && becomes_receiver(place);
  const std::shared_ptr<const fs::path> readable(
      new fs::path(own == leaders ? checkpoint : place / checkpoint.filename()),
      [receives, place](const fs::path* path) {
        if (std::error_code error; receives) fs::remove_all(place, error);
        delete path;
      });
  log::info("Not all nodes see {}, so they are sent a copy.", checkpoint);
  const std::string source = checkpoint.string();
  for (const auto& [name, bytes] :
       json_get<FileSizes>(parse_json(leaders, source), "sizes", source)) {
    send_file(checkpoint / name, receives ? path_inside(*readable, name, checkpoint) : fs::path(),
              bytes);
  }
  world().barrier();
  return readable;
}

}  // namespace sinew
