#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"

namespace sinew::lerobot {

/// The dataset `options.repo_id`, from where LeRobot records, or else from the Hub by way of
/// LeRobot's own cache. Only the files of `options.episodes` are downloaded.
std::unique_ptr<Dataset> open_by_name(const DatasetOptions& options);

/// Brings the files that these patterns choose, as in HubRequest.
using FetchFiles = std::function<void(const std::vector<std::string>&)>;

/// The dataset of which `root` holds `meta` so far. `name` is for messages.
std::unique_ptr<Dataset> fetch_episodes_and_open(const fs::path& root, const std::string& name,
                                                 const FetchFiles& fetch,
                                                 const DatasetOptions& options);

/// The revision to download, given a repository's branches and tags. As in LeRobot, a version such
/// as v2.1 stands for the newest of its major number that is not above it. With nothing `asked`, it
/// is the newest format that can be read, or `main` if no tag names one.
std::string choose_revision(const std::string& asked, std::span<const std::string> offered);

}  // namespace sinew::lerobot
