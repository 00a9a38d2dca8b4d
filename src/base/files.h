#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace sinew {

namespace fs = std::filesystem;

/// Fails, naming the cause, unless `path` is a readable file that is not a Git LFS pointer.
void require_file(const fs::path& path);

/// A whole file of at most `max_bytes`, checked as by `require_file`.
std::string read_file(const fs::path& path, std::size_t max_bytes = std::size_t{1} << 30U);

/// `folder / relative`, for a path that `source` (a file's name) gives. Fails if it is absolute or
/// climbs out of the folder. Symbolic links are followed, as the Hub's cache is made of them.
fs::path path_inside(const fs::path& folder, const fs::path& relative, const fs::path& source);

/// Creates a folder and its parents.
void make_folder(const fs::path& folder);

/// Fails if `folder` exists and holds anything. `flag` is how the user names another.
void require_new_folder(const fs::path& folder, std::string_view flag);

/// Fails with the remedy for `error_number` (an errno), such as freeing space on a full disk.
[[noreturn]] void fail_to_write(const fs::path& path, int error_number);

/// Whether a file must survive a power cut, or only the death of the process.
enum class Durability : unsigned char { kProcess, kDisk };

/// Writes under a temporary name; `commit` renames. Without it, nothing is left behind.
class AtomicFile {
 public:
  explicit AtomicFile(fs::path path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  /// For a library that opens the file by itself, in place of `write`.
  [[nodiscard]] const fs::path& temporary_path() const { return temporary_; }
  void commit(Durability durability = Durability::kDisk);

 private:
  fs::path path_;
  fs::path temporary_;
  int descriptor_ = -1;
};

/// Replaces `path` in one step, creating its folder.
void write_file(const fs::path& path, std::string_view bytes,
                Durability durability = Durability::kDisk);

/// Appends in one system call, creating the file.
void append_to_file(const fs::path& path, std::string_view bytes);

/// A folder that is filled under a temporary name and appears whole on `commit`, or not at all.
/// `commit` replaces a folder of the same name.
class AtomicFolder {
 public:
  explicit AtomicFolder(const fs::path& path);
  ~AtomicFolder();
  AtomicFolder(const AtomicFolder&) = delete;
  AtomicFolder& operator=(const AtomicFolder&) = delete;

  [[nodiscard]] const fs::path& temporary_path() const { return temporary_; }
  void commit();

 private:
  fs::path path_;
  fs::path temporary_;
};

/// Points the symbolic link `link` at `target` in one step.
void replace_symlink(const fs::path& link, const fs::path& target);

/// A read-only memory map of a whole file, checked as by `require_file`.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  /// Gives the pages of `part` back to the system. They are read again if touched.
  void release(std::string_view part) const;

 private:
  std::string_view bytes_;
};

}  // namespace sinew
