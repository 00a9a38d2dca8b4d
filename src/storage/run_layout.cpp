#include "storage/run_layout.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "storage/sync.h"

namespace sinew::run_layout {
namespace {

constexpr int kLinksVersion = 1;

bool is_among_checkpoints(const fs::path& path) {
  return path.parent_path().filename() == "checkpoints";
}

bool has_any(const std::vector<ObjectInfo>& objects, const std::string& prefix) {
  return std::ranges::any_of(
      objects, [&](const ObjectInfo& object) { return object.key.starts_with(prefix); });
}

/// Whether it is that of one folder, and not a hidden one.
bool is_name(const std::string& name) {
  return !name.empty() && !name.starts_with('.') && name.find('/') == std::string::npos;
}

/// The names of the folders right below `prefix` that have a marker.
std::set<std::string> complete_checkpoints(const std::string& prefix,
                                           const std::vector<ObjectInfo>& objects) {
  std::set<std::string> names;
  for (const ObjectInfo& object : objects) {
    if (!object.key.starts_with(prefix)) continue;
    const std::string below = object.key.substr(prefix.size());
    const std::string name = below.substr(0, below.find('/'));
    if (is_name(name) && below == fmt::format("{}/{}", name, kMarker)) names.insert(name);
  }
  return names;
}

}  // namespace

bool is_marker(const fs::path& path) { return path.filename() == kMarker; }

bool is_link(const fs::path& path) {
  return is_among_checkpoints(path) && (path.filename() == "last" || path.filename() == "best");
}

bool is_links_file(const fs::path& path) {
  return path.filename() == kLinksFile && is_among_checkpoints(path);
}

std::string links_as_text(const Links& links, bool has_markers) {
  Json object{{"version", kLinksVersion}};
  object.update(Json(links));
  if (!has_markers) object["markers"] = false;
  return dump_json(object) + "\n";
}

Links read_links(const ObjectStore& store, const std::string& prefix,
                 const std::vector<ObjectInfo>& objects, const std::stop_token& stop) {
  if (!has_any(objects, prefix)) return {};
  const std::set<std::string> complete = complete_checkpoints(prefix, objects);
  Links links;
  for (const std::string& name : complete) {
    const bool is_number = name.find_first_not_of("0123456789") == std::string::npos;
    if (is_number && name.size() >= links["last"].size()) links["last"] = name;
  }
  const std::string key = prefix + std::string(kLinksFile);
  if (const std::optional<std::string> text = store.get_text(key, {stop})) {
    const Json recorded = parse_json(*text, key);
    if (json_get<int>(recorded, "version", key) > kLinksVersion) {
      fail("{} is of a later format than this Sinew reads. Update Sinew.", key);
    }
    const bool has_markers = json_get_or<bool>(recorded, "markers", true, key);
    for (const char* link : {"last", "best"}) {
      const auto target = json_get_or<std::string>(recorded, link, "", key);
      const bool counts = has_markers ? complete.contains(target)
                                      : is_name(target) && has_any(objects, prefix + target + "/");
      if (counts) links[link] = target;
    }
  }
  // Another program may have uploaded a link as a copy of its target.
  std::erase_if(links, [&](const auto& link) { return complete.contains(link.first); });
  return links;
}

void make_links(const fs::path& checkpoints, const Links& links) {
  for (const auto& [name, target] : links) {
    make_folder(checkpoints);
    std::error_code error;
    if (fs::read_symlink(checkpoints / name, error) != target) {
      replace_symlink(checkpoints / name, target);
    }
  }
}

ObjectUrl follow_link(const ObjectStore& store, const ObjectUrl& url, const std::stop_token& stop) {
  fs::path link = url.key;
  while (link.has_relative_path() && !is_link(link)) link = link.parent_path();
  if (!link.has_relative_path()) return url;
  const ObjectUrl checkpoints{url.scheme, url.bucket, link.parent_path()};
  const std::vector<ObjectInfo> objects = list_source(store, checkpoints, stop);
  const Links links = read_links(store, checkpoints.prefix(), objects, stop);
  const auto found = links.find(link.filename());
  if (found == links.end()) return url;
  return checkpoints / (found->second + url.key.substr(link.native().size()));
}

}  // namespace sinew::run_layout
