#include "formats/zip.h"

#include <zip.h>

#include <string_view>

#include "base/error.h"

namespace sinew {
namespace {

std::shared_ptr<zip_t> open_archive(const fs::path& path) {
  require_file(path);
  int code = 0;
  if (zip_t* archive = zip_open(path.c_str(), ZIP_RDONLY, &code)) return {archive, zip_discard};
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  fail("{} cannot be read as a ZIP archive ({}). If it was cut short, copy it again.", path, cause);
}

}  // namespace

ZipFile::ZipFile(const fs::path& path) : path_(path), archive_(open_archive(path)) {
  auto* archive = static_cast<zip_t*>(archive_.get());
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); ++i) {
    const char* name = zip_get_name(archive, i, 0);
    if (name != nullptr && !std::string_view(name).ends_with('/')) names_.emplace_back(name);
  }
}

std::string ZipFile::read(const std::string& name, std::size_t max_bytes) const {
  auto* archive = static_cast<zip_t*>(archive_.get());
  const auto fail_as_damaged = [&](std::string_view cause) {
    fail("{} in {} cannot be read ({}). Copy or download that file again.", name, path_, cause);
  };
  zip_stat_t entry;
  if (zip_stat(archive, name.c_str(), 0, &entry) != 0) fail_as_damaged(zip_strerror(archive));
  if (entry.size > max_bytes) {
    fail("{} in {} has {} bytes, and the limit is {}. Check that it is the right file.", name,
         path_, entry.size, max_bytes);
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) fail_as_damaged(zip_strerror(archive));

  // The CRC is checked by the read that meets the end, which this spare byte asks for.
  std::string bytes(entry.size + 1, '\0');
  std::size_t filled = 0;
  for (zip_int64_t count = 1; count > 0 && filled < bytes.size(); filled += count) {
    count = zip_fread(file.get(), bytes.data() + filled, bytes.size() - filled);
    if (count < 0) fail_as_damaged(zip_file_strerror(file.get()));
  }
  if (filled != entry.size) fail_as_damaged("its size is not the listed one");
  bytes.pop_back();
  return bytes;
}

}  // namespace sinew
