#include "train/checkpoint_writer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "parallel/world.h"
#include "train/file_parts.h"

namespace sinew {

enum class CheckpointWriter::Stage : std::uint8_t { kReadingTensors, kWriting, kSynced, kEnded };

namespace {

using WriterClock = std::chrono::steady_clock;

constexpr std::int64_t kPartBytes = 4 << 20;
/// Where each rank leaves its checksums, which tells the leader that its bytes are on the disk.
constexpr const char* kReceiptsFile = ".receipts";
constexpr std::uint64_t kReceiptSeal = 0x5EA1'ED00'5EA1'ED01;
/// How long the leader looks for receipts that it knows were written, and for those that may never
/// be.
constexpr std::chrono::seconds kReceiptDelay{120};
constexpr std::chrono::seconds kLastChance{2};

struct FilePlace {
  std::int64_t file = 0;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
};

/// At most `kPartBytes` of one tensor.
struct FilePart {
  FilePlace place;
  at::Tensor values;
  at::ScalarType stored_type;

  /// The bytes for the file: the values' own memory if possible, or else `staging`'s.
  std::string_view encode(std::vector<char>& staging) const {
    if (values.is_cpu() && values.scalar_type() == stored_type) {
      return {static_cast<const char*>(values.const_data_ptr()), values.nbytes()};
    }
    // ATen converts so few values without starting threads, which would compete with training's.
    constexpr std::int64_t kSerialValues = 1 << 14;
    staging.resize(place.bytes);
    const at::Tensor source = values.cpu();
    const at::Tensor encoded = at::from_blob(staging.data(), source.sizes(), stored_type);
    for (std::int64_t i = 0; i < source.numel(); i += kSerialValues) {
      encoded.slice(0, i, i + kSerialValues).copy_(source.slice(0, i, i + kSerialValues));
    }
    return {staging.data(), staging.size()};
  }
};

template <class T>
std::span<char> bytes_in(std::vector<T>& values) {
  return {reinterpret_cast<char*>(values.data()), values.size() * sizeof(T)};
}

std::string_view as_text(std::span<const char> bytes) { return {bytes.data(), bytes.size()}; }

SafetensorsLayout layout_of(const TensorFile& file) {
  std::vector<SafetensorsLayout::Entry> entries;
  entries.reserve(file.tensors.size());
  for (const auto& [piece, stored_type] : file.tensors) {
    entries.push_back({.name = piece.name, .dtype = stored_type, .shape = piece.shape});
  }
  return {file.path, std::move(entries), file.metadata};
}

/// Adds this rank's parts of a file. What all ranks hold is divided among the first `writers`, into
/// one stretch for each.
void add_own_parts(std::vector<FilePart>& parts, std::int64_t index, const TensorFile& file,
                   const SafetensorsLayout& layout, std::int64_t writers) {
  std::map<std::string_view, const Piece*> pieces;
  std::int64_t replicated = 0;
  for (const auto& [piece, stored_type] : file.tensors) {
    if (!piece.values.defined()) continue;
    pieces[piece.name] = &piece;
    if (piece.is_replicated) replicated += piece.values.numel();
  }
  const std::int64_t own_begin = replicated * world().rank() / writers;
  const std::int64_t own_end = replicated * (world().rank() + 1) / writers;
  std::int64_t passed = 0;
  for (const SafetensorsLayout::Entry& entry : layout.entries) {
    const auto found = pieces.find(entry.name);
    if (found == pieces.end()) continue;
    const Piece& piece = *found->second;
    std::int64_t begin = 0;
    std::int64_t end = piece.values.numel();
    if (piece.is_replicated) {
      begin = std::max(begin, own_begin - passed);
      end = std::min(end, own_end - passed);
      passed += piece.values.numel();
    }
    const auto width = static_cast<std::int64_t>(at::elementSize(entry.dtype));
    for (; begin < end; begin += kPartBytes / width) {
      const std::int64_t count = std::min(kPartBytes / width, end - begin);
      parts.push_back({.place = {.file = index,
                                 .offset = entry.offset + ((piece.begin + begin) * width),
                                 .bytes = count * width},
                       .values = piece.values.narrow(0, begin, count),
                       .stored_type = entry.dtype});
    }
  }
}

/// Seeing a file is not enough: on a mounted bucket, the last to close it would undo the others.
bool ranks_can_write_together(const fs::path& folder) {
  if (world().size() == 1) return true;
  const auto mark = [](int rank) { return fmt::format("{:06},", rank); };
  std::string expected;
  for (int rank = 0; rank < world().size(); ++rank) expected += mark(rank);
  std::optional<AtomicFile> probe;
  const fs::path path = folder / world().from_leader([&] {
    OpenFile::create(probe.emplace(folder / "probe").temporary_path(), std::ssize(expected));
    return probe->temporary_path().filename().string();
  });
  const auto fails_anywhere = [](const std::function<void()>& action) {
    bool has_failed = false;
    try {
      action();
    } catch (const Error&) {
      has_failed = true;
    }
    return world().any(has_failed);
  };
  std::optional<OpenFile> file;
  const auto open = [&] {
    // An NFS client believes for a while that a folder it once missed is still absent.
    make_folder(folder);
    file.emplace(path, OpenFile::Use::kWrite);
  };
  const auto write = [&] {
    file->write(world().rank() * std::ssize(mark(0)), mark(world().rank()));
    file->sync();
    file.reset();
  };
  if (fails_anywhere(open) || fails_anywhere(write)) return false;
  return !world().any(world().is_leader() && read_file(path) != expected);
}

}  // namespace

/// One checkpoint on its way to the disk.
class CheckpointWriter::Job {
 public:
  Job(const fs::path& folder, Contents contents, bool is_shared)
      : contents_(std::move(contents)), writers_(is_shared ? world().size() : 1) {
    for (const TensorFile& file : contents_.files) {
      layouts_.push_back(layout_of(file));
      add_own_parts(parts_, std::ssize(layouts_) - 1, file, layouts_.back(), writers_);
    }
    checksums_.resize(layouts_.size());
    path_ = folder / world().from_leader([&] { return create_files(folder); });
    if (!is_shared) send_parts_to_leader();
    attempt([this] { take_from_card(); });
    if (!error_.empty()) {
      stage_ = Stage::kEnded;
      return;
    }
    thread_ = std::jthread([this] {
      attempt([this] { write_in_background(); });
      advance(Stage::kEnded);
    });
  }

  ~Job() { deadline_ = std::min(deadline_.load(), WriterClock::now() + kLastChance); }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  [[nodiscard]] const std::string& name() const { return contents_.name; }

  /// Empty while it is at work. Then an error's message, which is empty if there was none.
  std::optional<std::string> wait_for(Stage wanted) {
    if (wanted == Stage::kEnded) deadline_ = WriterClock::now() + kReceiptDelay;
    for (Stage seen = stage_; seen < wanted; seen = stage_) stage_.wait(seen);
    return stage_ == Stage::kEnded ? std::optional(error_) : std::nullopt;
  }

  void abandon() { deadline_ = WriterClock::time_point::min(); }

 private:
  void attempt(const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      error_ = error.what();
    }
  }

  void advance(Stage stage) {
    stage_ = stage;
    stage_.notify_all();
  }

  [[nodiscard]] std::int64_t receipt_words() const { return std::ssize(layouts_) + 1; }

  std::string create_files(const fs::path& folder) {
    path_ = checkpoint_.emplace(folder / contents_.name).temporary_path();
    contents_.add_small_files(path_);
    for (std::int64_t i = 0; i < std::ssize(layouts_); ++i) {
      OpenFile::create(path_ / contents_.files[i].path, layouts_[i].bytes);
    }
    for (std::int64_t i = 0; i < std::ssize(layouts_); ++i) write({.file = i}, layouts_[i].header);
    if (writers_ > 1) OpenFile::create(path_ / kReceiptsFile, writers_ * receipt_words() * 8);
    return path_.filename().string();
  }

  void write(const FilePlace& place, std::string_view bytes) {
    while (open_files_.size() < layouts_.size()) {
      open_files_.emplace_back(path_ / contents_.files[open_files_.size()].path,
                               OpenFile::Use::kWrite);
    }
    checksums_[place.file] += checksum_of(bytes, place.offset);
    open_files_[place.file].write(place.offset, bytes);
  }

  void write_own_parts() {
    for (FilePart& part : parts_) {
      if (deadline_.load() == WriterClock::time_point::min()) fail("It was abandoned.");
      write(part.place, part.encode(staging_));
      part.values.reset();
    }
    parts_.clear();
  }

  /// Rank by rank, a few megabytes at a time, while training waits.
  void send_parts_to_leader() {
    std::vector<FilePlace> places;
    places.reserve(parts_.size());
    for (const FilePart& part : parts_) places.push_back(part.place);
    const std::vector<std::string> lists = world().exchange(as_text(bytes_in(places)));
    for (int rank = 1; rank < world().size(); ++rank) {
      places.resize(lists[rank].size() / sizeof(FilePlace));
      std::ranges::copy(lists[rank], bytes_in(places).begin());
      for (std::size_t first = 0; first < places.size();) first = send_some(rank, places, first);
    }
    if (!world().is_leader()) parts_.clear();
  }

  /// Returns the index of the first part that is left.
  std::size_t send_some(int rank, const std::vector<FilePlace>& places, std::size_t first) {
    std::vector<char> message;
    std::size_t end = first;
    for (; end < places.size() && std::ssize(message) < kPartBytes; ++end) {
      const std::size_t used = message.size();
      message.resize(used + places[end].bytes);
      if (rank == world().rank()) std::ranges::copy(parts_[end].encode(staging_), &message[used]);
    }
    world().broadcast(at::from_blob(message.data(), {std::ssize(message)}, at::kByte), rank).wait();
    std::string_view rest = as_text(message);
    for (std::size_t i = first; i < end && world().is_leader(); ++i) {
      write(places[i], rest.substr(0, places[i].bytes));
      rest.remove_prefix(places[i].bytes);
    }
    return end;
  }

  /// A card's steps are far shorter than any writing, so its tensors are copied to the host. If
  /// that has no room for them, they are written while training waits.
  void take_from_card() {
    std::int64_t bytes = 0;
    for (const FilePart& part : parts_) bytes += part.values.is_cpu() ? 0 : part.place.bytes;
    if (bytes == 0) return;
    if (bytes > available_memory_bytes() / 2 / world().local_size()) write_own_parts();
    for (FilePart& part : parts_) {
      part.values = part.values.is_cpu() ? part.values.clone() : part.values.cpu();
    }
    stage_ = Stage::kWriting;
  }

  void write_in_background() {
    write_own_parts();
    advance(Stage::kWriting);
    for (const OpenFile& file : open_files_) file.sync();
    open_files_.clear();
    if (!checkpoint_) {
      if (writers_ > 1) leave_receipt();
      return;
    }
    advance(Stage::kSynced);
    if (writers_ > 1) collect_receipts();
    if (contents_.derive_files) contents_.derive_files(path_);
    contents_.commit(*checkpoint_, list_and_sync());
    checkpoint_.reset();
  }

  static std::uint64_t seal_of(std::span<const std::uint64_t> checksums) {
    std::uint64_t seal = kReceiptSeal;
    for (const std::uint64_t checksum : checksums) seal = (seal * 31) + checksum;
    return seal;
  }

  void leave_receipt() {
    std::vector<std::uint64_t> receipt = checksums_;
    receipt.push_back(seal_of(checksums_));
    const OpenFile file(path_ / kReceiptsFile, OpenFile::Use::kWrite);
    file.write(rank_ * receipt_words() * 8, as_text(bytes_in(receipt)));
    file.sync();
  }

  void collect_receipts() {
    constexpr std::chrono::milliseconds kLongestPause{100};
    std::vector<std::uint64_t> receipt(receipt_words());
    std::chrono::milliseconds pause{1};
    for (std::int64_t rank = 1; rank < writers_;) {
      // Opening the file anew is what makes a network file system show the others' writes.
      OpenFile(path_ / kReceiptsFile, OpenFile::Use::kRead)
          .read(rank * receipt_words() * 8, bytes_in(receipt));
      if (receipt.back() == seal_of(std::span(receipt).first(checksums_.size()))) {
        for (std::size_t i = 0; i < checksums_.size(); ++i) checksums_[i] += receipt[i];
        ++rank;
      } else if (WriterClock::now() > deadline_.load()) {
        fail("What rank {} wrote has not arrived in {}. Check the file system.", rank, path_);
      } else {
        std::this_thread::sleep_for(pause);
        pause = std::min(2 * pause, kLongestPause);
      }
    }
    fs::remove(path_ / kReceiptsFile);
  }

  FileSums list_and_sync() {
    FileSums sums;
    for (std::size_t i = 0; i < layouts_.size(); ++i) {
      sums[contents_.files[i].path.string()] = {.bytes = layouts_[i].bytes,
                                                .checksum = checksums_[i]};
    }
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(path_)) {
      const std::string name = entry.path().lexically_relative(path_).string();
      // NFS keeps a deleted file under a hidden name for as long as it is open.
      if (sums.contains(name) || name.starts_with('.')) continue;
      const OpenFile file(entry.path(), OpenFile::Use::kRead);
      file.sync();
      if (entry.is_directory()) continue;
      std::optional<FileSum>& sum = sums[name];
      if (name.ends_with(".json")) continue;
      const auto bytes = static_cast<std::int64_t>(entry.file_size());
      sum = {.bytes = bytes, .checksum = file.checksum(0, bytes)};
    }
    return sums;
  }

  Contents contents_;
  std::int64_t writers_;
  std::int64_t rank_ = world().rank();
  /// The leader's alone.
  std::optional<AtomicFolder> checkpoint_;
  fs::path path_;
  std::vector<SafetensorsLayout> layouts_;
  std::vector<FilePart> parts_;
  std::deque<OpenFile> open_files_;
  std::vector<std::uint64_t> checksums_;
  std::vector<char> staging_;
  std::string error_;
  std::atomic<Stage> stage_ = Stage::kReadingTensors;
  std::atomic<WriterClock::time_point> deadline_ = WriterClock::time_point::max();
  /// Last, so that it ends before anything that it uses.
  std::jthread thread_;
};

CheckpointWriter::CheckpointWriter(fs::path folder)
    : folder_(std::move(folder)), is_shared_(ranks_can_write_together(folder_)) {}

CheckpointWriter::~CheckpointWriter() = default;

void CheckpointWriter::start(Contents contents) {
  finish();
  job_ = std::make_unique<Job>(folder_, std::move(contents), is_shared_);
}

void CheckpointWriter::release_tensors() { wait_for(Stage::kWriting); }

// The leader may wait for the receipts only once it knows that no rank has failed.
void CheckpointWriter::finish() {
  wait_for(Stage::kSynced);
  wait_for(Stage::kEnded);
}

void CheckpointWriter::wait_for(Stage stage) {
  if (!job_) return;
  constexpr const char* kAtWork = "...";
  const std::vector<std::string> states = world().exchange(job_->wait_for(stage).value_or(kAtWork));
  const auto failed = std::ranges::find_if(
      states, [](const std::string& state) { return !state.empty() && state != kAtWork; });
  if (failed != states.end()) {
    const std::string name = job_->name();
    job_->abandon();
    job_.reset();
    fail("The checkpoint {} was not saved, and earlier ones are untouched. {}{}", name,
         states.size() > 1 ? fmt::format("On rank {}: ", failed - states.begin()) : "", *failed);
  }
  if (std::ranges::all_of(states, &std::string::empty)) job_.reset();
}

}  // namespace sinew
