#include "train/mirror_layout.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/json.h"
#include "storage/run_layout.h"
#include "train/checkpoint_series.h"

namespace sinew {
namespace {

constexpr int kClaimVersion = 1;

using ObjectSizes = std::map<std::string, std::int64_t>;

MirrorClaim parse_claim(std::string_view text, const std::string& source) {
  const Json json = parse_json(text, source);
  if (const int version = json_get<int>(json, "version", source); version > kClaimVersion) {
    fail("{} has format version {}, and this Sinew reads up to {}. Update Sinew.", source, version,
         kClaimVersion);
  }
  MirrorClaim claim{
      .url = json_get<std::string>(json, "url", source),
      .run = json_get<std::string>(json, "run", source),
      .job = json_get<std::string>(json, "job", source),
      .unfinished = json_get<decltype(MirrorClaim::unfinished)>(json, "unfinished", source)};
  for (const auto& [name, files] : claim.unfinished) {
    if (name.empty() || !is_step_name(name)) {
      fail("{} lists \"{}\" as a checkpoint. Delete that file.", source, name);
    }
    for (const std::string& file : files) path_inside(name, file, source);
  }
  return claim;
}

/// By step's folder, and by path in that.
std::map<std::string, ObjectSizes> list_steps(const ObjectStore& store, const ObjectUrl& url) {
  const std::string prefix = (url / "checkpoints").prefix();
  std::map<std::string, ObjectSizes> steps;
  for (const ObjectInfo& object : store.list(prefix)) {
    const std::string path = object.key.substr(prefix.size());
    const std::size_t slash = path.find('/');
    if (slash == 0 || slash == std::string::npos || path.ends_with('/')) continue;
    if (const std::string name = path.substr(0, slash); is_step_name(name)) {
      steps[name][path.substr(slash + 1)] = object.size;
    }
  }
  return steps;
}

/// A damaged one reads as empty, which is no record.
std::optional<std::string> read_marker(const ObjectStore& store, const ObjectUrl& url,
                                       const std::stop_token& stop) {
  try {
    return store.get_text(url.key, {stop});
  } catch (const StoreError& error) {
    if (error.fault() != StoreFault::kDamaged) throw;
    return "";
  }
}

void require_listed_files(const CheckpointRecord& record, const ObjectSizes& sizes) {
  for (const auto& [file, sum] : record.files) {
    const auto found = sizes.find(file);
    if (found == sizes.end()) fail("{} is missing.", file);
    if (sum && found->second != sum->bytes) {
      fail("{} has {} bytes, where {} were saved.", file, found->second, sum->bytes);
    }
  }
}

}  // namespace

std::string checkpoint_file(const std::string& step_name, const std::string& file) {
  return fmt::format("checkpoints/{}/{}", step_name, file);
}

std::optional<MirrorClaim> MirrorClaim::read(const fs::path& output_dir) {
  const fs::path path = output_dir / kFile;
  if (std::error_code error; !fs::exists(path, error)) return std::nullopt;
  return parse_claim(read_file(path), path.string());
}

std::optional<MirrorClaim> MirrorClaim::read(const ObjectStore& store, const ObjectUrl& url,
                                             const Transfer& transfer) {
  const ObjectUrl place = url / kFile;
  const std::optional<std::string> text = store.get_text(place.key, transfer);
  if (!text) return std::nullopt;
  return parse_claim(*text, place.text());
}

std::string MirrorClaim::text() const {
  const Json json{{"version", kClaimVersion},
                  {"url", url},
                  {"run", run},
                  {"job", job},
                  {"unfinished", unfinished}};
  return dump_json(json, 2) + "\n";
}

std::optional<MarkedCheckpoint> read_marked(const fs::path& checkpoint) {
  try {
    const fs::path path = checkpoint / kRecordFile;
    MarkedCheckpoint found{.marker = read_file(path)};
    found.record = CheckpointRecord::parse(found.marker, path.string());
    return found;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool is_newer(const CheckpointRecord& one, const CheckpointRecord& other) {
  return std::pair(one.attempt(), one.step) > std::pair(other.attempt(), other.step);
}

std::vector<std::string> lineage(const MarkedCheckpoints& all, const CheckpointRecord& tip) {
  std::vector<std::string> names;
  for (const auto& [name, checkpoint] : all) {
    if (tip.follows(checkpoint.record)) names.push_back(name);
  }
  std::ranges::sort(names, std::greater(),
                    [&](const std::string& name) { return all.at(name).record.step; });
  return names;
}

std::string best_of(const MarkedCheckpoints& all, const std::vector<std::string>& names,
                    const std::string& metric) {
  std::string best;
  std::optional<double> value;
  for (const std::string& name : names | std::views::reverse) {
    const std::map<std::string, double>& measured = all.at(name).record.measurements;
    const auto found = measured.find(metric);
    if (found == measured.end() || !is_better_value(metric, found->second, value)) continue;
    best = name;
    value = found->second;
  }
  return best;
}

MirroredRun::MirroredRun(const ObjectStore& store, const ObjectUrl& url)
    : claim(MirrorClaim::read(store, url)) {
  const std::map<std::string, ObjectSizes> steps = list_steps(store, url);
  std::vector<std::string> names;
  for (const auto& [name, sizes] : steps) {
    faults[name] = fmt::format("it is incomplete: {} is missing.", kRecordFile);
    if (sizes.contains(kRecordFile)) names.push_back(name);
  }
  std::vector<std::optional<std::string>> markers(names.size());
  store.for_each(names.size(), {}, [&](std::size_t index, const std::stop_token& stop) {
    markers[index] = read_marker(store, url / checkpoint_file(names[index], kRecordFile), stop);
  });
  for (std::size_t index = 0; index < names.size(); ++index) {
    const std::string& name = names[index];
    const std::optional<std::string>& marker = markers[index];
    if (!marker) continue;
    marked.insert(name);
    try {
      CheckpointRecord record = CheckpointRecord::parse(*marker, kRecordFile);
      require_listed_files(record, steps.at(name));
      complete[name] = {*marker, std::move(record)};
      faults.erase(name);
    } catch (const Error& error) {
      faults[name] = error.what();
    }
  }
  has_saved = !marked.empty() || store.head((url / "checkpoints" / run_layout::kLinksFile).key);
}

}  // namespace sinew
