#include "storage/hub_cache.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace sinew {
namespace {

fs::path hub_cache_folder() {
  constexpr std::array<std::pair<const char*, const char*>, 4> kPlaces{{
      {"HF_HUB_CACHE", ""},
      {"HF_HOME", "hub"},
      {"XDG_CACHE_HOME", "huggingface/hub"},
      {"HOME", ".cache/huggingface/hub"},
  }};
  for (const auto& [variable, below] : kPlaces) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return fs::path(value) / below;
  }
  return {};
}

}  // namespace

bool is_hub_name(std::string_view name) {
  const auto is_allowed = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("-_./").find(c) != std::string_view::npos;
  };
  return std::ranges::count(name, '/') == 1 && std::ranges::all_of(name, is_allowed) &&
         !name.starts_with('/') && !name.starts_with('.') && !name.ends_with('/');
}

std::optional<fs::path> find_in_hub_cache(std::string_view name) {
  if (!is_hub_name(name)) return std::nullopt;
  const std::size_t slash = name.find('/');
  const fs::path repository =
      hub_cache_folder() /
      fmt::format("models--{}--{}", name.substr(0, slash), name.substr(slash + 1));
  const fs::path reference = repository / "refs/main";
  if (!fs::exists(reference)) return std::nullopt;
  fs::path snapshot = path_inside(repository / "snapshots", trim(read_file(reference)), reference);
  if (!fs::is_directory(snapshot)) return std::nullopt;
  return snapshot;
}

}  // namespace sinew
