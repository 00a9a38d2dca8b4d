#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "base/entry.h"
#include "base/error.h"
#include "base/options.h"
#include "base/text.h"
#include "storage/bucket_copy.h"
#include "storage/hub.h"
#include "storage/hub_cache.h"
#include "storage/hub_client.h"

namespace sinew {
namespace {

/// A clone of LeRobot in the current folder must not hide `lerobot/smolvla_base`.
bool is_source_folder(const fs::path& folder) {
  return entry_exists(folder / "pyproject.toml") || entry_exists(folder / "__init__.py");
}

/// Whether FIRST/SECOND is, or is one slip away from, a path into a folder that `base` has.
bool leads_into(const fs::path& base, const std::string& first, const std::string& second) {
  if (entry_exists(base / first)) return !is_source_folder(base / first);
  std::vector<std::string> holders;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(base, error)) {
    if (entry_exists(entry.path() / second)) holders.push_back(entry.path().filename());
  }
  return !nearest_word(first, holders).empty();
}

bool is_spelt_like_a_path(const fs::path& name) {
  constexpr std::array<std::string_view, 2> kFirstParts{"outputs", "checkpoints"};
  constexpr std::array<std::string_view, 7> kEndings{
      "/pretrained_model", ".json", ".safetensors", ".model", ".pt", ".pth", "/."};
  return std::ranges::count(kFirstParts, name.begin()->native()) > 0 || name.filename() == ".." ||
         std::ranges::any_of(kEndings, [&](auto end) { return name.native().ends_with(end); });
}

/// It is listed once, as a Hub revision is resolved once, so that all its files are of one
/// checkpoint.
fs::path locate_in_bucket(const ModelSource& source) {
  static std::mutex mutex;
  static std::map<std::string, BucketCopy> copies;
  static std::map<std::pair<std::string, std::vector<std::string>>, fs::path> fetched;
  const std::scoped_lock lock(mutex);
  const BucketCopy& copy = copies.try_emplace(source.name, source.name, source.what).first->second;
  fs::path& path = fetched[{source.name, source.files}];
  if (path.empty()) path = copy.fetch(source.files);
  return path;
}

}  // namespace

bool means_hub_repository(std::string_view name, const fs::path& beside) {
  const auto [repository, revision] = split_revision(name);
  if (!is_hub_name(repository)) return false;
  if (!revision.empty()) return true;
  const fs::path path = repository;
  const auto is_local = [&](const fs::path& base) {
    return !base.empty() && leads_into(base, path.parent_path(), path.filename());
  };
  return !is_spelt_like_a_path(path) && !is_local(".") && !is_local(beside);
}

fs::path locate_model(const ModelSource& source) {
  if (source.name.empty()) fail_usage("{} is empty. Name a folder or OWNER/NAME.", source.what);
  if (is_object_url(source.name)) return locate_in_bucket(source);
  fs::path path = options_detail::expand_home(source.name);
  if (!source.beside.empty() && entry_exists(source.beside / path)) return source.beside / path;
  if (entry_exists(path)) return path;

  const bool has_hub_form = is_hub_name(split_revision(source.name).first);
  if (means_hub_repository(source.name, source.beside) ||
      (has_hub_form && !source.revision.empty())) {
    try {
      return fetch_from_hub({.name = source.name,
                             .revision = source.revision,
                             .files = source.files,
                             .prefer_cache = !source.beside.empty()});
    } catch (const hub::Interrupted&) {
      throw;
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      fail("{}: {}", source.what, error.what());
    }
  }
  if (const auto cached = find_in_hub_cache(source.name)) return *cached;
  fail("{}: {} does not exist{}. Check the path{}.", source.what, source.name,
       source.beside.empty() || path.is_absolute() ? ""
                                                   : fmt::format(", here or in {}", source.beside),
       has_hub_form ? fmt::format(", or write {}@main if the Hub is meant", source.name) : "");
}

}  // namespace sinew
