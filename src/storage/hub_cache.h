#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/files.h"

namespace sinew {

/// XDG_CACHE_HOME, or else ~/.cache.
fs::path user_cache_folder();

/// The folder that the environment `variable` names, or else `below_home` in HF_HOME, which is by
/// default `huggingface` in the user's cache folder.
fs::path huggingface_folder(const char* variable, const fs::path& below_home);

/// Whether `name` has the form of a Hub repository: OWNER/NAME.
bool is_hub_name(std::string_view name);

/// NAME@REVISION as its two parts. Without an `@` the revision is empty.
std::pair<std::string, std::string> split_revision(std::string_view name);

/// The folder of that model's main branch in huggingface_hub's cache, if it has been downloaded.
/// Honours HF_HUB_CACHE, HF_HOME and XDG_CACHE_HOME, and never uses the network.
std::optional<fs::path> find_in_hub_cache(std::string_view name);

}  // namespace sinew
