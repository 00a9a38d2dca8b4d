#include "formats/msgpack.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_msgpack() {
  fail("This build cannot speak openpi's protocol. Build with -DSINEW_WITH_SERVER=ON.");
}

}  // namespace

Message unpack_message(std::string_view /*bytes*/, std::string_view /*source*/,
                       const std::shared_ptr<const void>& /*owner*/) {
  fail_without_msgpack();
}

std::string pack_message(const Message& /*message*/, const std::set<std::string>& /*groups*/) {
  fail_without_msgpack();
}

}  // namespace sinew
