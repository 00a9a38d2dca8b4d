#include "storage/hub_cache.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/options.h"
#include "base/variables.h"
#include "storage/cached_repository.h"

namespace sinew {
namespace {

fs::path folder_named_by(const char* variable, const fs::path& fallback) {
  const std::string value = process_variable(variable);
  return value.empty() ? fallback : options_detail::expand_home(value);
}

}  // namespace

fs::path user_cache_folder() {
  return folder_named_by("XDG_CACHE_HOME", options_detail::expand_home("~/.cache"));
}

fs::path huggingface_folder(const char* variable, const fs::path& below_home) {
  const fs::path cache = user_cache_folder();
  return folder_named_by(variable, folder_named_by("HF_HOME", cache / "huggingface") / below_home);
}

bool is_hub_name(std::string_view name) {
  const auto is_allowed = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("-_./").find(c) != std::string_view::npos;
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) &&
         !name.starts_with('/') && !name.starts_with('.') && !name.ends_with('/');
}

std::pair<std::string, std::string> split_revision(std::string_view name) {
  const std::size_t at = std::min(name.find('@'), name.size());
  return {std::string(name.substr(0, at)), std::string(name.substr(std::min(at + 1, name.size())))};
}

std::optional<fs::path> find_in_hub_cache(std::string_view name) {
  if (!is_hub_name(name)) return std::nullopt;
  const hub::CachedRepository cache(hub::Repository::of({.name = std::string(name)}), {});
  const std::optional<std::string> commit = cache.commit_of("main");
  if (!commit) return std::nullopt;
  return cache.snapshot(*commit);
}

}  // namespace sinew
