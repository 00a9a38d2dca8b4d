#include "envs/assets.h"

#include <array>
#include <functional>
#include <string_view>

#include "base/error.h"
#include "storage/hub.h"
#include "storage/object_url.h"
#include "storage/wheel.h"

namespace sinew {
namespace {

constexpr std::string_view kLiberoModels = "lerobot/libero-assets";
constexpr std::string_view kLiberoModelsCommit = "0b3ea86be5fe169d0fd036ae63d1070ec09e90f6";

/// One folder of the layout that `--env.assets` has.
struct AssetPart {
  std::string_view folder;
  std::string_view source;
};

constexpr AssetPart kModelsPart{"libero/assets", "the Hub dataset lerobot/libero-assets"};
constexpr AssetPart kBddlPart{"libero/bddl_files",
                              "libero/libero/bddl_files in the Python package hf-libero 0.1.4"};
constexpr AssetPart kInitPart{"libero/init_files",
                              "libero/libero/init_files in the Python package hf-libero 0.1.4"};
constexpr AssetPart kRobosuitePart{"robosuite/models/assets",
                                   "robosuite/models/assets in the Python package robosuite 1.4.0"};
constexpr AssetPart kAlohaPart{"gym_aloha/assets",
                               "gym_aloha/assets in the Python package gym-aloha 0.1.5"};

fs::path given_part(const fs::path& given, const AssetPart& part) {
  if (is_object_url(given.native())) {
    // A benchmark's simulations are made many times, and its files are listed once.
    return given_part(
        locate_model(
            {.name = given, .what = "--env.assets", .files = {fmt::format("{}/**", part.folder)}}),
        part);
  }
  std::error_code ignored;
  if (!fs::is_directory(given, ignored)) {
    fail("--env.assets={} is not a folder. Leave the flag out to have the files downloaded.",
         given);
  }
  fs::path folder = fs::absolute(given) / part.folder;
  if (!fs::is_directory(folder, ignored)) {
    fail(
        "--env.assets={} has no folder {}. Copy or link {} there, or leave the flag out to have "
        "the files downloaded.",
        given, part.folder, part.source);
  }
  return folder;
}

/// Adds the way round a download to its errors.
fs::path downloaded(const AssetPart& part, const std::function<fs::path()>& fetch) {
  try {
    return fetch();
  } catch (const Error& error) {
    fail("{}\nOr give --env.assets=DIR, where DIR/{} is a copy of {}. See docs/assets.md.",
         error.what(), part.folder, part.source);
  }
}

LiberoAssets download_libero_assets() {
  const fs::path models = downloaded(kModelsPart, [] {
    return fetch_from_hub({.name = std::string(kLiberoModels),
                           .kind = HubKind::kDataset,
                           .revision = std::string(kLiberoModelsCommit)});
  });
  const fs::path tasks = downloaded(kBddlPart, [] {
    return fetch_from_wheel(
        {.package = "hf-libero",
         .version = "0.1.4",
         .sha256 = "207f76e2f28bff30f78132223d8592fe8f64b1f8fd90ce7024948ada0d7e2c27",
         .folders = {"libero/libero/bddl_files", "libero/libero/init_files"}});
  });
  const fs::path robot = downloaded(kRobosuitePart, [] {
    return fetch_from_wheel(
        {.package = "robosuite",
         .version = "1.4.0",
         .sha256 = "aba065e7b36745738cede259457b2cb349427f3608728d867ef3a2034cb62994",
         .folders = {"robosuite/models/assets/robots/panda", "robosuite/models/assets/grippers",
                     "robosuite/models/assets/mounts"}});
  });
  return {.models = models,
          .bddl_files = tasks / "libero" / kBddlPart.folder,
          .init_files = tasks / "libero" / kInitPart.folder,
          .robosuite = robot / kRobosuitePart.folder};
}

}  // namespace

LiberoAssets find_libero_assets(const fs::path& given) {
  if (given.empty()) return download_libero_assets();
  return {.models = given_part(given, kModelsPart),
          .bddl_files = given_part(given, kBddlPart),
          .init_files = given_part(given, kInitPart),
          .robosuite = given_part(given, kRobosuitePart)};
}

fs::path find_aloha_assets(const fs::path& given) {
  if (!given.empty()) return given_part(given, kAlohaPart);
  const fs::path unpacked = downloaded(kAlohaPart, [] {
    return fetch_from_wheel(
        {.package = "gym-aloha",
         .version = "0.1.5",
         .sha256 = "1794dd9a1146268a9b56f4a4931bcba69ca27714c2ac9ac146e471801bf0c7b3",
         .folders = {std::string(kAlohaPart.folder)}});
  });
  return unpacked / kAlohaPart.folder;
}

void require_asset(const LiberoAssets& assets, const fs::path& file) {
  std::error_code ignored;
  if (!fs::exists(file, ignored)) {
    const std::array<std::pair<fs::path, AssetPart>, 4> parts{{{assets.models, kModelsPart},
                                                               {assets.bddl_files, kBddlPart},
                                                               {assets.init_files, kInitPart},
                                                               {assets.robosuite, kRobosuitePart}}};
    for (const auto& [folder, part] : parts) {
      const fs::path inside = file.lexically_normal().lexically_relative(folder.lexically_normal());
      if (inside.empty() || *inside.begin() == "..") continue;
      fail(
          "{} is missing from {}. It comes from {}: copy it from there, or, if Sinew downloaded "
          "that folder, remove the folder to have it downloaded again.",
          inside, folder, part.source);
    }
  }
  require_file(file);
}

}  // namespace sinew
