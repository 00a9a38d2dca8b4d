#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/file_lock.h"
#include "storage/s3/digest.h"

namespace sinew::s3 {

/// A download whose parts arrive in any order, and which outlives its process: the bytes and a
/// journal of the finished parts lie beside the file, as `.sinew-*.tmp`. One process at a time
/// holds it. Different parts may be worked on by different threads.
class PartialFile {
 public:
  /// What is there is kept only if it was left for the same ETag and parts.
  PartialFile(fs::path file, const std::string& etag, const Parts& parts,
              const std::stop_token& stop);
  ~PartialFile();
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  /// The QuickHash of a part that was finished earlier and still has those bytes, or "".
  [[nodiscard]] std::string earlier_hash(std::size_t part, const std::stop_token& stop) const;
  void write(std::int64_t offset, std::string_view bytes) const;
  void note_finished(std::size_t part, const std::string& hash) const;
  [[nodiscard]] const fs::path& path() const { return bytes_path_; }

  /// Puts it in the file's place.
  void commit();
  void discard() const;

 private:
  fs::path file_;
  fs::path bytes_path_;
  fs::path journal_path_;
  Parts parts_;
  FileLock lock_;
  std::map<std::size_t, std::string> earlier_;
  int descriptor_ = -1;
};

/// Waits until this process holds `lock`, or fails once it is asked to stop.
void wait_for_lock(const FileLock& lock, const std::stop_token& stop);

}  // namespace sinew::s3
