#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "batch/features.h"

/// LeRobot's dataset format. This file has what reading and writing share.
namespace sinew::lerobot {

/// The key in info.json that marks an unfinished recording of ours, and its format's version.
inline constexpr const char* kRecordingKey = "sinew_recording_version";
inline constexpr int kRecordingVersion = 1;

/// What fills a path template, beside the camera's name.
struct FileNumbers {
  std::int64_t episode = 0;
  std::int64_t chunk = 0;
  std::int64_t file = 0;
};

/// The files of the datasets that Sinew writes.
inline constexpr const char* kDataPath =
    "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet";
inline constexpr const char* kVideoPath =
    "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4";
inline constexpr std::int64_t kFilesPerChunk = 1000;
inline constexpr double kMebibyte = 1 << 20U;

inline FileNumbers numbers_of_file(std::int64_t file) {
  return {.chunk = file / kFilesPerChunk, .file = file % kFilesPerChunk};
}

/// LeRobot wants 30, not 30.0.
Json integer_if_whole(double value);

/// The file that a template of info.json names. Fails if it lies outside `root`.
fs::path expand_path(const fs::path& root, std::string_view pattern, const FileNumbers& numbers,
                     std::string_view video_key = {});

/// The Parquet files in the subfolders of `folder`, sorted by name.
std::vector<fs::path> list_tables(const fs::path& folder);

/// The five columns that every frame table has.
const Features& index_features();

}  // namespace sinew::lerobot
