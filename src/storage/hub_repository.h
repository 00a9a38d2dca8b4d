#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "storage/hub.h"

/// The parts of `fetch_from_hub`. This file has what the cache and the client share.
namespace sinew::hub {

struct Repository {
  HubKind kind = HubKind::kModel;
  std::string name;
  std::string revision;

  /// Fails if the name or the revision is malformed, or if two different revisions are given.
  static Repository of(const HubRequest& request);
  /// "the model OWNER/NAME", with "at revision R" unless that is `main`.
  [[nodiscard]] std::string described() const;
};

struct RemoteFile {
  std::int64_t size = 0;
  /// Git's SHA-1 of the file, or of its pointer if it is in large-file storage.
  std::string git_hash;
  /// Only in large-file storage.
  std::string sha256;
  /// Not used here, but kept in the cached listing for huggingface_hub.
  std::string xet_hash;

  /// The hash of the content, which names it in the cache.
  [[nodiscard]] const std::string& hash() const { return sha256.empty() ? git_hash : sha256; }
  /// False for the asterisks that a gated repository shows to those without access.
  [[nodiscard]] bool has_hash() const;
};

/// One commit's files, by path.
using Listing = std::map<std::string, RemoteFile>;

bool is_commit_hash(std::string_view text);

/// Whether `path` stays below any folder that it is joined to, and has no control characters.
bool is_plain_path(std::string_view path);

/// The files of `listing` that `patterns` choose, as HubRequest::files describes.
Listing select_files(const Listing& listing, std::span<const std::string> patterns);

}  // namespace sinew::hub
