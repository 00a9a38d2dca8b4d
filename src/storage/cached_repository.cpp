#include "storage/cached_repository.h"

#include <algorithm>

#include "base/json.h"
#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "base/variables.h"
#include "storage/hub_cache.h"

namespace sinew::hub {
namespace {

constexpr int kListingVersion = 1;
constexpr std::size_t kLongestReference = 256;

fs::path cache_root(const fs::path& chosen) {
  if (!chosen.empty()) return chosen;
  const std::string named = first_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return named.empty() ? huggingface_folder("HF_HUB_CACHE", "hub")
                       : options_detail::expand_home(named);
}

std::string repository_folder_name(const Repository& repository) {
  const std::size_t slash = repository.name.find('/');
  return fmt::format("{}--{}--{}", repository.kind == HubKind::kModel ? "models" : "datasets",
                     repository.name.substr(0, slash), repository.name.substr(slash + 1));
}

std::vector<std::string> files_below(const fs::path& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(folder, error)) {
    if (entry.is_regular_file(error)) paths.push_back(entry.path().lexically_relative(folder));
  }
  return paths;
}

void write_if_possible(const fs::path& path, std::string_view bytes) {
  try {
    write_file(path, bytes, Durability::kProcess);
  } catch (const Error& error) {
    log::info("The cache was not updated. {}", error.what());
  }
}

}  // namespace

CachedRepository::CachedRepository(const Repository& repository, const fs::path& root)
    : folder_(fs::absolute(cache_root(root)) / repository_folder_name(repository)) {}

fs::path CachedRepository::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

fs::path CachedRepository::blob(const RemoteFile& file) const {
  return folder_ / "blobs" / file.hash();
}

fs::path CachedRepository::lock_file(const RemoteFile& file) const {
  return folder_.parent_path() / ".locks" / folder_.filename() / (file.hash() + ".lock");
}

std::optional<std::string> CachedRepository::commit_of(const std::string& revision) const {
  std::error_code error;
  std::string commit = revision;
  if (!is_commit_hash(revision)) {
    const fs::path reference = folder_ / "refs" / revision;
    if (!fs::is_regular_file(reference, error)) return std::nullopt;
    commit = trim(read_file(reference, kLongestReference));
  }
  if (!is_plain_path(commit) || !fs::is_directory(snapshot(commit), error)) return std::nullopt;
  return commit;
}

std::vector<std::string> CachedRepository::revisions() const {
  return files_below(folder_ / "refs");
}

std::optional<Listing> CachedRepository::listing(const std::string& commit) const {
  const fs::path path = folder_ / "trees" / (commit + ".json");
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return std::nullopt;
  try {
    const nlohmann::json tree = nlohmann::json::parse(read_file(path));
    if (tree.at("format_version") != kListingVersion) return std::nullopt;
    Listing files;
    for (const auto& [name, entry] : tree.at("files").items()) {
      const RemoteFile file{.size = entry.at("size").get<std::int64_t>(),
                            .git_hash = entry.at("blob_id").get<std::string>(),
                            .sha256 = entry.value("lfs_sha256", "")};
      if (!is_plain_path(name) || !file.has_hash() || file.size < 0) return std::nullopt;
      files.emplace_hint(files.end(), name, file);
    }
    return files;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  } catch (const Error&) {
    // huggingface_hub writes listings that only their owner can read.
    return std::nullopt;
  }
}

Listing CachedRepository::present_files(const std::string& commit) const {
  Listing files;
  for (std::string& path : files_below(snapshot(commit))) files[std::move(path)] = {};
  return files;
}

Listing CachedRepository::missing_files(const std::string& commit, Listing files) const {
  const fs::path folder = snapshot(commit);
  std::erase_if(files,
                [&](const auto& file) { return has_size(folder / file.first, file.second.size); });
  return files;
}

void CachedRepository::prepare(const std::string& commit) const {
  make_folder(snapshot(commit));
  make_folder(folder_ / "blobs");
  make_folder(lock_file({}).parent_path());
}

void CachedRepository::link(const std::string& commit, const std::string& path,
                            const RemoteFile& file) const {
  const fs::path place = snapshot(commit) / path;
  make_folder(place.parent_path());
  if (!variable_is_on({"HF_HUB_DISABLE_SYMLINKS"})) {
    try {
      replace_symlink(place, blob(file).lexically_relative(place.parent_path()));
      return;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): exFAT and SMB have no links.
    }
  }
  AtomicFile copy(place);
  std::error_code error;
  fs::copy_file(blob(file), copy.temporary_path(), fs::copy_options::overwrite_existing, error);
  if (error) fail_to_write(place, error.value());
  copy.commit();
}

void CachedRepository::remember_commit(const std::string& revision,
                                       const std::string& commit) const {
  if (revision == commit || commit_of(revision) == commit) return;
  write_if_possible(folder_ / "refs" / revision, commit);
}

void CachedRepository::remember_listing(const std::string& commit, const Listing& listing) const {
  nlohmann::json files = nlohmann::json::object();
  for (const auto& [path, file] : listing) {
    if (!file.has_hash()) return;
    nlohmann::json& entry = files[path] = {{"size", file.size}, {"blob_id", file.git_hash}};
    if (!file.sha256.empty()) entry.update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  const nlohmann::json tree = {{"format_version", kListingVersion}, {"files", std::move(files)}};
  write_if_possible(folder_ / "trees" / (commit + ".json"), tree.dump(1));
}

bool has_size(const fs::path& path, std::int64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == static_cast<std::uintmax_t>(size) && !error;
}

}  // namespace sinew::hub
