#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "formats/message.h"

// msgpack with NumPy arrays, as openpi's client and server exchange it.
namespace sinew {

/// Reads untrusted bytes. Errors start with `source` ("The request") and name the field. With an
/// `owner` of the bytes, uint8 arrays are not copied: they point into them and keep it alive.
Message unpack_message(std::string_view bytes, std::string_view source,
                       const std::shared_ptr<const void>& owner = nullptr);

/// An array's name is its key, slashes included, unless it is "GROUP/KEY" for one of `groups`.
/// Those go into a nested map, as ALOHA's `images` do.
std::string pack_message(const Message& message, const std::set<std::string>& groups = {});

}  // namespace sinew
