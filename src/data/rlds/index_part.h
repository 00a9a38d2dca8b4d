#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_reader.h"
#include "data/rlds/folder.h"
#include "data/rlds/schema.h"

// The index of one shard: a row for each step, a note on each episode, and a footer. A split's
// index is its shards' parts one after another, and is read from the end.
namespace sinew::rlds {

/// The longest text that can be a task.
inline constexpr std::size_t kMaxTaskBytes = 8192;

/// Where a step's stored value is in its shard, and its CRC-32C.
struct Location {
  std::int64_t offset = 0;
  std::uint32_t size = 0;
  std::uint32_t checksum = 0;
};

/// A row holds the decoded value of each small leaf, so that states and actions are had without
/// touching a shard, and a `Location` for each of the others. It ends in its own checksum.
class RowLayout {
 public:
  /// The schema must outlive it. Leaves that are passed later must be the schema's own.
  explicit RowLayout(const Schema& schema);

  [[nodiscard]] const Schema& schema() const { return *schema_; }
  [[nodiscard]] std::int64_t row_bytes() const { return row_bytes_; }
  /// Differs between any two layouts whose rows differ.
  [[nodiscard]] std::uint64_t digest() const { return digest_; }
  [[nodiscard]] static bool holds_value(const Leaf& leaf);
  /// Aligned for the leaf's type.
  [[nodiscard]] std::int64_t place_of(const Leaf& leaf) const;
  [[nodiscard]] Location location(const Leaf& leaf, const char* row) const;

  void seal(char* row) const;
  [[nodiscard]] bool is_sound(const char* row) const;

 private:
  const Schema* schema_;
  std::vector<std::int64_t> places_;
  std::int64_t row_bytes_ = 0;
  std::uint64_t digest_ = 0;
};

struct IndexedEpisode {
  /// Of its first row in the index, and of its record in the shard.
  std::int64_t rows_offset = 0;
  std::int64_t record_offset = 0;
  std::int32_t shard = 0;
  std::int32_t steps = 0;
};

/// A text from `first_step` until the next run. None if it is longer than `kMaxTaskBytes`.
struct TextRun {
  std::int32_t first_step = 0;
  std::optional<std::string_view> text;
};

using EpisodeVisitor = std::function<void(const IndexedEpisode&, std::span<const TextRun>)>;

/// A part's place in a file.
struct IndexPart {
  std::int64_t offset = 0;
  std::int64_t notes_offset = 0;
  std::int64_t end = 0;
};

/// Reads all of a shard, checking every record, and writes its part as the file `path`. `stamp`
/// stands for the shard's present contents. `on_episode` is called after each record.
void write_part(const Shard& shard, const RowLayout& layout, std::uint64_t stamp,
                const fs::path& path, const std::function<void()>& on_episode);

/// The parts of a file by their stamps, but for any that is damaged or of another version.
std::map<std::uint64_t, IndexPart> list_parts(const FileReader& file);

/// Visits a part's episodes in order, with the runs of the leaf `text` unless that is null.
void visit_part(const FileReader& file, const IndexPart& part, const RowLayout& layout,
                std::int32_t shard, const Leaf* text, const EpisodeVisitor& visit);

}  // namespace sinew::rlds
