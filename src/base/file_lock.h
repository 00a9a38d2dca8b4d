#pragma once

#include "base/files.h"

namespace sinew {

/// Keeps other processes that lock the same file out. It ends with this object, or with the process
/// however that ends. On a file system without locks it is always granted.
class FileLock {
 public:
  /// Creates the file if need be, and does not lock it yet.
  explicit FileLock(const fs::path& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  /// False if another holds the lock.
  [[nodiscard]] bool try_lock() const;
  /// Waits for as long as another holds it.
  void lock() const;

 private:
  int descriptor_;
};

}  // namespace sinew
