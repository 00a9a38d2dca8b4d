#include "storage/hub_download.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <exception>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "base/descriptor.h"
#include "base/file_lock.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/variables.h"
#include "storage/checksum.h"
#include "storage/hub_client.h"

namespace sinew::hub {
namespace {

constexpr std::size_t kParallelDownloads = 8;
constexpr std::int64_t kMegabyte = 1'000'000;
constexpr std::size_t kRereadBytes = std::size_t{1} << 20U;

Descriptor open_or_create(const fs::path& path, int flags) {
  Descriptor file(::open(path.c_str(), flags | O_CREAT | O_CLOEXEC, 0666));
  if (!file) fail_to_write(path, errno);
  return file;
}

fs::path unfinished_path(const fs::path& blob) { return blob.string() + ".incomplete"; }

/// A blob on its way, and the hash of what has arrived.
class PartialBlob {
 public:
  PartialBlob(fs::path blob, const RemoteFile& file, const std::function<void()>& poll)
      : blob_(std::move(blob)),
        path_(unfinished_path(blob_)),
        file_(file),
        out_(open_or_create(path_, O_RDWR | O_APPEND)) {
    start_hash();
    std::string buffer(std::min<std::size_t>(kRereadBytes, file.size + 1), '\0');
    for (ssize_t count = 0; (count = ::read(out_.get(), buffer.data(), buffer.size())) > 0;) {
      checksum_->add({buffer.data(), static_cast<std::size_t>(count)});
      size_ += count;
      poll();
    }
    if (size_ > file.size) clear();
  }

  [[nodiscard]] std::int64_t size() const { return size_; }

  void append(std::string_view bytes) {
    checksum_->add(bytes);
    size_ += std::ssize(bytes);
    while (!bytes.empty()) {
      const ssize_t written = ::write(out_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail_to_write(path_, errno);
      if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
    }
  }

  void clear() {
    if (::ftruncate(out_.get(), 0) != 0) fail_to_write(path_, errno);
    size_ = 0;
    start_hash();
  }

  /// Gives the blob its name if its hash is right, and otherwise empties it.
  bool finish() {
    if (checksum_->finish() != file_.hash()) {
      clear();
      return false;
    }
    if (::fsync(out_.get()) != 0 || std::rename(path_.c_str(), blob_.c_str()) != 0) {
      fail_to_write(blob_, errno);
    }
    return true;
  }

 private:
  void start_hash() {
    checksum_.emplace(file_.sha256.empty() ? Checksum::Kind::kSha1 : Checksum::Kind::kSha256);
    if (file_.sha256.empty()) checksum_->add(fmt::format("blob {}", file_.size) + '\0');
  }

  fs::path blob_;
  fs::path path_;
  const RemoteFile& file_;
  Descriptor out_;
  std::optional<Checksum> checksum_;
  std::int64_t size_ = 0;
};

/// One content, and the paths that have it.
struct WantedBlob {
  RemoteFile file;
  std::vector<std::string> paths;
  /// The bytes that the progress bar has been told of.
  std::int64_t counted = 0;
};

class Download {
 public:
  Download(const Repository& repository, const CachedRepository& cache, const std::string& commit,
           const Listing& files)
      : repository_(repository), cache_(cache), commit_(commit) {
    std::map<std::string, std::size_t> positions;
    for (const auto& [path, file] : files) {
      if (!file.has_hash()) fail_without_hash(path);
      const auto [position, is_new] = positions.emplace(file.hash(), blobs_.size());
      if (is_new) blobs_.push_back({.file = file, .counted = bytes_at_hand(file)});
      blobs_[position->second].paths.push_back(path);
    }
  }

  void run() {
    cache_.prepare(commit_);
    announce();
    const InterruptGuard interrupts;
    {
      std::vector<std::jthread> workers;
      while (workers.size() < std::min(kParallelDownloads, blobs_.size())) {
        workers.emplace_back([this] { work(); });
      }
    }
    if (first_error_) std::rethrow_exception(first_error_);
    poll();
  }

 private:
  [[nodiscard]] Client new_client() const { return {repository_, Client::usual_retries()}; }

  /// A gated repository hides its hashes, and says that it is gated when asked for the file.
  [[noreturn]] void fail_without_hash(const std::string& path) const {
    Client client(repository_, 0);
    const HttpResponse response = client.get_file(
        commit_, path, {.receive = [](const HttpResponse&, std::string_view) { return false; }});
    if (response.status / 100 != 2)
      client.wait_or_fail(response, 1, "download " + path + " of", {});
    fail("{} lists {} of {} without a hash to check it by. Use another HF_ENDPOINT.",
         client.origin(), path, repository_.described());
  }

  [[nodiscard]] std::int64_t bytes_at_hand(const RemoteFile& file) const {
    if (has_size(cache_.blob(file), file.size)) return file.size;
    std::error_code error;
    const std::uintmax_t size = fs::file_size(unfinished_path(cache_.blob(file)), error);
    return error ? 0 : std::min(static_cast<std::int64_t>(size), file.size);
  }

  void announce() {
    std::int64_t total = 0;
    for (const WantedBlob& blob : blobs_) {
      total += blob.file.size;
      done_ += blob.counted;
    }
    if (total == done_) return;
    const std::string needed = format_bytes(static_cast<double>(total - done_));
    std::error_code error;
    const std::uintmax_t available = fs::space(cache_.folder(), error).available;
    if (!error && std::cmp_less(available, total - done_)) {
      fail(
          "Downloading {} takes {}, and the disk of {} has {} free. Free some space, or move the "
          "cache with HF_HOME.",
          repository_.described(), needed, cache_.folder(),
          format_bytes(static_cast<double>(available)));
    }
    log::info(
        "Downloading {} of {} from {}: {}{}.",
        blobs_.size() == 1 ? blobs_.front().paths.front() : fmt::format("{} files", blobs_.size()),
        repository_.described(), new_client().origin(), needed, done_ > 0 ? " more" : "");
    if (variable_is_on({"HF_HUB_DISABLE_PROGRESS_BARS"})) return;
    progress_.emplace(repository_.name, total / kMegabyte, "MB", done_ / kMegabyte);
  }

  void count(WantedBlob& blob, std::int64_t size) {
    const std::int64_t change = size - std::exchange(blob.counted, size);
    const std::int64_t before = done_.fetch_add(change);
    const std::int64_t megabytes = ((before + change) / kMegabyte) - (before / kMegabyte);
    if (progress_ && megabytes != 0) progress_->advance(megabytes);
  }

  /// The first failure of any worker stops the others too.
  void poll() const {
    if (failed_ || stop_requested()) throw Interrupted();
  }

  void work() {
    try {
      Client client = new_client();
      for (std::size_t index = next_++; index < blobs_.size(); index = next_++) {
        poll();
        fetch(client, blobs_[index]);
      }
    } catch (...) {
      if (!failed_.exchange(true)) first_error_ = std::current_exception();
    }
  }

  void fetch(Client& client, WantedBlob& blob) {
    std::optional<FileLock> lock;
    take_lock(lock, blob);
    if (!has_size(cache_.blob(blob.file), blob.file.size)) fetch_content(client, blob);
    count(blob, blob.file.size);
    for (const std::string& path : blob.paths) cache_.link(commit_, path, blob.file);
  }

  /// The same `flock` that huggingface_hub takes.
  void take_lock(std::optional<FileLock>& lock, const WantedBlob& blob) const {
    const fs::path path = cache_.lock_file(blob.file);
    for (bool has_told = false;; has_told = true) {
      // Opened anew each time, since some holders remove the file as they let go.
      lock.emplace(path);
      // Where the file system has no locks, the hash still keeps a garbled file out.
      if (lock->try_lock()) return;
      if (!has_told) log::info("Waiting for another process to download {}.", blob.paths.front());
      poll();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

  void fetch_content(Client& client, WantedBlob& blob) {
    PartialBlob partial(cache_.blob(blob.file), blob.file, [this] { poll(); });
    // The first mismatch may be the fault of what an earlier run left.
    for (int attempt = 0; attempt < 2; ++attempt) {
      fill(client, blob, partial);
      if (partial.finish()) return;
    }
    fail(
        "{} of {} arrived twice with another hash than {} lists, and was discarded. Something "
        "alters it on the way: check HF_ENDPOINT and any proxy.",
        blob.paths.front(), repository_.described(), client.origin());
  }

  void fill(Client& client, WantedBlob& blob, PartialBlob& partial) {
    const std::string task = "download " + blob.paths.front() + " of";
    std::int64_t furthest = partial.size();
    for (std::int64_t failures = 0; partial.size() < blob.file.size;) {
      const HttpResponse response = request_rest(client, blob, partial);
      if (partial.size() == blob.file.size) return;
      // A connection that keeps breaking is followed for as long as it gets further.
      failures = partial.size() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, partial.size());
      client.wait_or_fail(response, failures, task, [this] { poll(); });
    }
  }

  HttpResponse request_rest(Client& client, WantedBlob& blob, PartialBlob& partial) {
    const std::string range = fmt::format("bytes {}-", partial.size());
    std::string problem;
    bool has_begun = false;
    const auto receive = [&](const HttpResponse& response, std::string_view bytes) {
      if (!std::exchange(has_begun, true)) {
        if (response.status != 206) partial.clear();
        if (response.status == 206 && !response.header("content-range").starts_with(range)) {
          problem = "it sends another part than was asked for";
        }
      }
      if (partial.size() + std::ssize(bytes) > blob.file.size) {
        problem = fmt::format("it sends more than the listed {} bytes", blob.file.size);
      }
      if (problem.empty()) partial.append(bytes);
      count(blob, partial.size());
      return problem.empty();
    };
    HttpResponse response = client.get_file(
        commit_, blob.paths.front(),
        {.first_byte = partial.size(), .receive = receive, .poll = [this] { poll(); }});
    if (response.status == 416) problem = "it refuses to go on in the middle";
    if (!problem.empty()) {
      partial.clear();
      response.failure = problem;
    } else if (response.ok() && partial.size() < blob.file.size) {
      response.failure =
          fmt::format("it stops after {} of {} bytes", partial.size(), blob.file.size);
    }
    return response;
  }

  const Repository& repository_;
  const CachedRepository& cache_;
  const std::string& commit_;
  std::vector<WantedBlob> blobs_;
  std::optional<Progress> progress_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::int64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr first_error_;
};

}  // namespace

void download_files(const Repository& repository, const CachedRepository& cache,
                    const std::string& commit, const Listing& files) {
  Download(repository, cache, commit, files).run();
}

}  // namespace sinew::hub
