#include "base/error.h"
#include "formats/zip.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_zip(const fs::path& path) {
  fail("This build cannot read {}, a ZIP archive. Rebuild with -DSINEW_WITH_ZIP=ON.", path);
}

}  // namespace

ZipFile::ZipFile(const fs::path& path) { fail_without_zip(path); }
std::string ZipFile::read(const std::string&, std::size_t) const { fail_without_zip(path_); }

}  // namespace sinew
