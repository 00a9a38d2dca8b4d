#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace sinew {

enum class HubKind : std::uint8_t { kModel, kDataset };

/// Some files of a repository on the Hugging Face Hub.
struct HubRequest {
  /// OWNER/NAME, or OWNER/NAME@REVISION.
  std::string name;
  HubKind kind = HubKind::kModel;
  /// A branch, a tag or a commit. Empty: the one in `name`, or else `main`.
  std::string revision;
  /// Paths from the repository's top, in which `*` stands for any characters but `/`, and `**` for
  /// any at all. `A|B` is A, or B where nothing matches A. Empty: every file. A pattern that
  /// matches nothing is no error. After a leading `?`, a cached copy will do without those files.
  std::vector<std::string> files;
  /// Empty: huggingface_hub's own, as HF_HUB_CACHE and HF_HOME say.
  fs::path cache;
  /// Whether a copy in the cache is used without asking the Hub for a newer one.
  bool prefer_cache = false;
  /// For errors: the flag that names a folder in place of this download, if there is one.
  std::string folder_flag;
};

/// The snapshot folder that holds those files, in huggingface_hub's cache layout. Downloads and
/// verifies what is missing. Under HF_HUB_OFFLINE, or when the Hub cannot be reached, it is the
/// copy in the cache. Otherwise fails with the cause and the remedy.
///
/// A revision is resolved once in a process, so later requests for more files get the same commit
/// and the same folder. The folder may hold other files too, which other programs have fetched.
fs::path fetch_from_hub(const HubRequest& request);

/// A repository's branches and tags: the Hub's, or the cache's where the Hub does not tell.
std::vector<std::string> list_hub_revisions(const HubRequest& request);

/// Whether `name`, where no such file or folder exists, is to be looked for on the Hub. It is not
/// if it looks like a mistyped path, as when its first part is a folder here or in `beside`.
bool means_hub_repository(std::string_view name, const fs::path& beside = {});

/// A model that a user or a configuration names: a folder, or a repository on the Hub.
struct ModelSource {
  /// A folder, OWNER/NAME or OWNER/NAME@REVISION.
  std::string name;
  /// Where the name came from, for errors: "--policy.vlm_model_name".
  std::string what;
  /// As in HubRequest. They have no effect on a folder.
  std::vector<std::string> files;
  std::string revision;
  /// The checkpoint that names it, if one does. A relative name is looked for there first, and the
  /// network is used only for what the cache lacks.
  fs::path beside;
};

/// That folder (or file) if it exists, and otherwise the snapshot from `fetch_from_hub`. A name
/// that looks like a mistyped path never reaches the network.
fs::path locate_model(const ModelSource& source);

/// The files of a repository that `Tokenizer::load` reads.
std::vector<std::string> tokenizer_files();
/// `model.safetensors`, or its shards and their index.
std::vector<std::string> weight_files();

}  // namespace sinew
