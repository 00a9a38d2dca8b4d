#include "storage/hub_repository.h"

#include <algorithm>

#include "base/error.h"
#include "storage/hub_cache.h"

namespace sinew::hub {
namespace {

constexpr std::size_t kSha1Digits = 40;
constexpr std::size_t kSha256Digits = 64;
constexpr std::size_t kLongestPath = 2048;

bool is_hexadecimal(std::string_view text, std::size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

bool matches_pattern(std::string_view path, std::string_view pattern) {
  // reached[i]: whether the pattern so far can account for exactly i characters of the path.
  std::vector<bool> reached(path.size() + 1);
  reached[0] = true;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '*') {
      const bool crosses_folders = at > 0 && pattern[at - 1] == '*';
      for (std::size_t i = 0; i < path.size(); ++i) {
        if (reached[i] && (crosses_folders || path[i] != '/')) reached[i + 1] = true;
      }
      continue;
    }
    for (std::size_t i = path.size(); i > 0; --i) {
      reached[i] = reached[i - 1] && path[i - 1] == pattern[at];
    }
    reached[0] = false;
  }
  return reached.back();
}

/// Whether any file matched. A dataset asks for thousands of plain paths, so those are looked up.
bool add_matches(const Listing& listing, std::string_view pattern, Listing& chosen) {
  const std::string prefix(pattern.substr(0, pattern.find('*')));
  bool found = false;
  for (auto file = listing.lower_bound(prefix);
       file != listing.end() && file->first.starts_with(prefix); ++file) {
    if (!matches_pattern(file->first, pattern)) continue;
    chosen.insert(*file);
    found = true;
  }
  return found;
}

}  // namespace

Repository Repository::of(const HubRequest& request) {
  auto [name, revision] = split_revision(request.name);
  if (!is_hub_name(name)) {
    fail_usage("\"{}\" is not a name on the Hub, which is OWNER/NAME or OWNER/NAME@REVISION.",
               request.name);
  }
  if (!revision.empty() && !request.revision.empty() && revision != request.revision) {
    fail_usage("{} is also given the revision {}. Name only one.", request.name, request.revision);
  }
  if (revision.empty()) revision = request.revision.empty() ? "main" : request.revision;
  if (!is_plain_path(revision)) {
    fail_usage("\"{}\" is not a revision of {}. Name a branch, a tag or a commit.", revision, name);
  }
  return {.kind = request.kind, .name = name, .revision = revision};
}

std::string Repository::described() const {
  return fmt::format("the {} {}{}", kind == HubKind::kModel ? "model" : "dataset", name,
                     revision == "main" ? "" : " at revision " + revision);
}

bool RemoteFile::has_hash() const {
  return is_hexadecimal(hash(), sha256.empty() ? kSha1Digits : kSha256Digits);
}

bool is_commit_hash(std::string_view text) { return is_hexadecimal(text, kSha1Digits); }

bool is_plain_path(std::string_view path) {
  const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7f; };
  const auto is_no_name = [](std::string_view part) {
    return part.empty() || part == "." || part == "..";
  };
  return path.size() <= kLongestPath && std::ranges::none_of(path, is_control) &&
         std::ranges::none_of(split_at(path, '/'), is_no_name);
}

Listing select_files(const Listing& listing, std::span<const std::string> patterns) {
  if (patterns.empty()) return listing;
  Listing chosen;
  for (const std::string& pattern : patterns) {
    if (const auto exact = listing.find(pattern); exact != listing.end()) {
      chosen.insert(*exact);
      continue;
    }
    for (const std::string_view alternative : split_at(pattern, '|')) {
      if (add_matches(listing, alternative, chosen)) break;
    }
  }
  return chosen;
}

}  // namespace sinew::hub
