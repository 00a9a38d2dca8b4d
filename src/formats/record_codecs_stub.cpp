#include "base/error.h"
#include "formats/record_codecs.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_tfrecord() {
  fail("This build cannot read RLDS datasets. Rebuild with -DSINEW_WITH_TFRECORD=ON.");
}

}  // namespace

std::uint32_t crc32c_of(std::string_view) { fail_without_tfrecord(); }
bool inflate_exactly(std::string_view, std::span<char>) { fail_without_tfrecord(); }

}  // namespace sinew
