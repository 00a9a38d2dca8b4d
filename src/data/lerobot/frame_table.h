#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "data/dataset.h"
#include "data/lerobot/metadata.h"
#include "data/lru_cache.h"
#include "formats/parquet.h"

namespace sinew::lerobot {

/// The rows of all frame tables, in the order of episodes and frames. The tables themselves say
/// where an episode is, since converters have often got that wrong in the metadata. Thread-safe.
class FrameTable {
 public:
  /// With a `selection`, other episodes' files may be absent, as after a partial download.
  /// The more `datasets` are open together, the fewer files each keeps mapped.
  FrameTable(const Metadata& metadata, const std::optional<std::vector<std::int64_t>>& selection,
             std::int64_t datasets = 1);

  [[nodiscard]] const std::vector<Episode>& episodes() const { return episodes_; }
  [[nodiscard]] const std::vector<std::string>& remarks() const { return remarks_; }
  [[nodiscard]] const fs::path& path_of(std::int64_t frame) const;
  [[nodiscard]] std::shared_ptr<const ParquetFile> file_of(std::int64_t frame) const;

  /// Reads the numeric features that are not in memory yet, in one pass over the files.
  void load(const Features& features) const;
  /// A numeric feature of all frames. It stays in memory.
  [[nodiscard]] at::Tensor column(const Feature& feature) const;
  /// Supplies a column that the files lack.
  void set_column(const std::string& name, at::Tensor values);
  /// The pictures or texts of consecutive frames, read from the files each time.
  [[nodiscard]] std::vector<std::string> items(const std::string& name, std::int64_t first,
                                               std::int64_t count) const;
  /// The same for a column of any type. It is null where a file lacks it, and then has no schema.
  /// The column's last row group stays in memory, so reading in order is quickest.
  [[nodiscard]] ParquetValues values(const std::string& name, std::int64_t first,
                                     std::int64_t count) const;

 private:
  /// Frames that are consecutive rows of one file.
  struct Run {
    std::int64_t episode;
    /// What orders it within the episode.
    std::int64_t order;
    std::size_t file;
    std::int64_t first_row;
    std::int64_t length;
    std::int64_t first_frame = 0;
  };

  struct RowGroup {
    std::size_t file = 0;
    std::int64_t first_row = -1;
    ParquetValues values;
  };

  [[nodiscard]] std::shared_ptr<const ParquetFile> open(std::size_t file) const;
  [[nodiscard]] std::vector<Run> scan(const Metadata& metadata, std::size_t file) const;
  void arrange(const Metadata& metadata, std::vector<Run> found);
  [[nodiscard]] const Run& run_of(std::int64_t frame) const;

  std::vector<fs::path> paths_;
  std::vector<Run> runs_;
  std::vector<Episode> episodes_;
  std::vector<std::string> remarks_;
  mutable LruCache<ParquetFile> files_;
  mutable std::map<std::string, at::Tensor> columns_;
  mutable std::map<std::string, RowGroup> last_groups_;
  mutable std::mutex mutex_;
};

}  // namespace sinew::lerobot
