#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "storage/object_store.h"

/// A run folder lies in a bucket file for file. A checkpoint there is complete once it has its
/// marker, and since a bucket has no links, one object names the targets of `last` and `best`.
namespace sinew::run_layout {

constexpr std::string_view kMarker = "checkpoint.json";
constexpr std::string_view kLinksFile = "links.json";

/// A link's name and its target's, both in the folder `checkpoints`.
using Links = std::map<std::string, std::string>;

bool is_marker(const fs::path& path);
/// Whether it is checkpoints/last or checkpoints/best.
bool is_link(const fs::path& path);
bool is_links_file(const fs::path& path);

/// Another program's checkpoints, such as LeRobot's, have no markers, and count without them.
std::string links_as_text(const Links& links, bool has_markers = true);

/// The links of the folder of checkpoints whose keys start with `prefix`, which lead to complete
/// checkpoints among `objects`. Where none is recorded, `last` is the one with the highest number.
Links read_links(const ObjectStore& store, const std::string& prefix,
                 const std::vector<ObjectInfo>& objects, const std::stop_token& stop);

void make_links(const fs::path& checkpoints, const Links& links);

/// `url` with the checkpoint's own name in place of checkpoints/last or checkpoints/best.
ObjectUrl follow_link(const ObjectStore& store, const ObjectUrl& url, const std::stop_token& stop);

}  // namespace sinew::run_layout
