#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "data/lerobot/metadata.h"
#include "formats/parquet.h"

namespace sinew::lerobot {

/// What the list of episodes holds that reading a dataset does not need. Rows are in the order of
/// `Metadata::episodes`.
struct EpisodeDetails {
  /// What people have added: further columns of v3.0's table, or further keys of v2's lines.
  std::map<std::string, ParquetValues> columns;
  /// Those of each camera, where all of `kStatisticNames` are stored.
  std::vector<Statistics> camera_statistics;
};

EpisodeDetails read_episode_details(const Metadata& metadata);

bool is_all_null(const ParquetValues& values);

/// Fails unless the rows of `part` can go into a column of the type of `column`. Nulls always can.
/// `name` and `source` say where the part is from.
void require_fitting_type(const ParquetValues& column, const ParquetValues& part,
                          std::string_view name, std::string_view source);

/// The same for a column that takes its type from the first part that has a value.
void adopt_type(ParquetValues& column, const ParquetValues& part, std::string_view name,
                std::string_view source);

}  // namespace sinew::lerobot
