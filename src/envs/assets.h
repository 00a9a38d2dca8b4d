#pragma once

#include "base/files.h"

/// The benchmarks' own files, whose licences keep them out of Sinew. Each function takes the value
/// of `--env.assets`. If that is empty, the files are downloaded from their publishers and verified
/// on first use, and come from the cache afterwards. All fail with what is missing and its source.
namespace sinew {

struct LiberoAssets {
  /// Holds `scenes`, `textures`, `articulated_objects` and the other objects' folders.
  fs::path models;
  /// Both hold a folder for each suite.
  fs::path bddl_files;
  fs::path init_files;
  /// Holds `robots`, `grippers` and `mounts`.
  fs::path robosuite;
};

LiberoAssets find_libero_assets(const fs::path& given);

/// The folder that holds `bimanual_viperx_insertion.xml`.
fs::path find_aloha_assets(const fs::path& given);

/// Fails unless `file`, which lies in one of the folders above, exists.
void require_asset(const LiberoAssets& assets, const fs::path& file);

}  // namespace sinew
