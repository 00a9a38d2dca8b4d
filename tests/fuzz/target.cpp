#include "fuzz/target.h"

#include <algorithm>
#include <stdexcept>

#include "base/json.h"
#include "support/support.h"

namespace sinew::fuzz {

std::span<const Target> all_targets() {
  static const std::vector<Target> targets = [] {
    std::vector<Target> all;
    for (const auto& group : {tensor_targets(), text_targets(), dataset_targets(), codec_targets(),
                              simulator_targets(), request_targets()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return targets;
}

std::vector<std::string_view> split_parts(std::string_view input, std::size_t at_least) {
  std::vector<std::string_view> parts;
  for (auto at = input.find(kPartMark); at != std::string_view::npos; at = input.find(kPartMark)) {
    parts.push_back(input.substr(0, at));
    input.remove_prefix(at + kPartMark.size());
  }
  parts.push_back(input);
  parts.resize(std::max(parts.size(), at_least));
  return parts;
}

std::string join_parts(const std::vector<std::string>& parts) {
  return fmt::to_string(fmt::join(parts, kPartMark));
}

fs::path scratch(const fs::path& name) {
  static const test::TemporaryFolder folder;
  return folder / name;
}

fs::path scratch_file(const fs::path& name, std::string_view bytes) {
  fs::path path = scratch(name);
  // Some file systems flush a file that is renamed over another.
  fs::remove(path);
  write_file(path, bytes, Durability::kProcess);
  return path;
}

std::string fixture_bytes(const fs::path& relative) { return read_file(test::fixture(relative)); }

std::string fixture_json(const fs::path& relative) {
  return dump_json(read_json(test::fixture(relative)));
}

void require(bool holds, std::string_view promise, std::source_location where) {
  if (holds) return;
  throw std::logic_error(
      fmt::format("{}:{}: it is not true that {}", where.file_name(), where.line(), promise));
}

}  // namespace sinew::fuzz
