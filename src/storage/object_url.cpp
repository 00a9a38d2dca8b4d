#include "storage/object_url.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <ranges>

#include "base/error.h"

namespace sinew {
namespace {

bool is_bucket_letter(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter == '-' || letter == '.' || letter == '_';
}

/// Empty if `name` can be one step of a path.
std::string_view objection_to(std::string_view name) {
  if (name == "..") return "its \"..\" would lead out of the folder";
  if (name.empty()) return "it has a slash at its start, or two in a row";
  if (name == "." || name.find('\0') != std::string_view::npos) return "no file can have its name";
  if (name.size() > NAME_MAX) return "a part of it is too long for a file's name";
  return "";
}

bool leads_out_of(const fs::path& folder, const fs::path& link) {
  std::error_code error;
  const fs::path target = fs::canonical(link, error);
  return error || *target.lexically_relative(fs::canonical(folder)).begin() == "..";
}

}  // namespace

std::string ObjectUrl::text() const {
  return fmt::format("{}://{}{}{}", scheme, bucket, key.empty() ? "" : "/", key);
}

bool is_object_url(std::string_view text) {
  return text.starts_with("s3://") || text.starts_with("obs://");
}

ObjectUrl parse_object_url(std::string_view text, std::string_view what) {
  // The text is never shown, since a wrong URL may hold a password.
  if (!is_object_url(text)) fail_usage("{} must be s3://BUCKET/KEY or obs://BUCKET/KEY.", what);
  const std::string_view scheme = text.substr(0, text.find(':'));
  text.remove_prefix(scheme.size() + std::string_view("://").size());
  const std::string_view bucket = text.substr(0, text.find('/'));
  if (bucket.empty() || !std::ranges::all_of(bucket, is_bucket_letter)) {
    fail_usage(
        "{} needs a bucket's name after {}://, of letters, digits, '-' and '.'. Credentials go in "
        "variables or a profile, and the server in --remote.endpoint.",
        what, scheme);
  }
  text.remove_prefix(bucket.size());
  while (text.starts_with('/')) text.remove_prefix(1);
  while (text.ends_with('/')) text.remove_suffix(1);
  for (const auto part : std::views::split(text, '/')) {
    if (const auto objection = objection_to({part.begin(), part.end()}); !objection.empty()) {
      fail_usage("{} has a key that Sinew does not use: {}.", what, objection);
    }
  }
  return {std::string(scheme), std::string(bucket), std::string(text)};
}

fs::path path_for_key(const fs::path& folder, std::string_view relative, const ObjectUrl& source) {
  const auto refuse = [&](std::string_view reason) {
    fail("The object {:?} is refused: {}. Rename or remove it, or name a folder without it.",
         (source / relative).text(), reason);
  };
  if (relative.empty()) refuse("it has no name");
  fs::path path = folder;
  for (const auto part : std::views::split(relative, '/')) {
    const std::string_view name(part.begin(), part.end());
    if (const auto objection = objection_to(name); !objection.empty()) refuse(objection);
    // A link in the file's own place is replaced, not written through.
    std::error_code error;
    if (path != folder && fs::is_symlink(path, error) && leads_out_of(folder, path)) {
      refuse(fmt::format("the link {} would lead it out of {}", path, folder));
    }
    path /= name;
  }
  return path;
}

}  // namespace sinew
