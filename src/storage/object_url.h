#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

namespace sinew {

/// s3://BUCKET/KEY or obs://BUCKET/KEY. The key is taken as written, with no percent-decoding.
struct ObjectUrl {
  /// "s3" or "obs".
  std::string scheme;
  std::string bucket;
  /// Without a slash at either end. Empty for the bucket's top.
  std::string key;

  [[nodiscard]] std::string text() const;
  /// What the keys inside this folder start with: "KEY/", or "" for the bucket's top.
  [[nodiscard]] std::string prefix() const { return key.empty() ? "" : key + "/"; }
  ObjectUrl operator/(std::string_view relative) const {
    return {scheme, bucket, prefix() + std::string(relative)};
  }
};

/// Whether `text` starts with s3:// or obs://.
bool is_object_url(std::string_view text);

/// `what` names the text in a UsageError: "--remote.url".
ObjectUrl parse_object_url(std::string_view text, std::string_view what);

/// `folder / relative`, for the part of an object's key below the folder `source`. Fails, naming
/// the object, if that would leave `folder`, by its spelling or through a link, or cannot be a
/// file.
fs::path path_for_key(const fs::path& folder, std::string_view relative, const ObjectUrl& source);

}  // namespace sinew
