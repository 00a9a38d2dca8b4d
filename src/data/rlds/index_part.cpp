#include "data/rlds/index_part.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"
#include "base/random.h"
#include "formats/record_codecs.h"
#include "formats/tf_example.h"
#include "formats/tfrecord.h"

namespace sinew::rlds {
namespace {

constexpr std::array kIndexMagic{'S', 'N', 'W', 'R', 'L', 'D', 'S', '\n'};
constexpr std::uint32_t kIndexVersion = 1;
constexpr std::int64_t kLargestHeldValue = 512;
constexpr std::size_t kMaxEpisodeSteps = 1'000'000;
constexpr std::int32_t kOverlongText = -1;

struct PartFooter {
  std::array<char, 8> magic = kIndexMagic;
  std::uint32_t version = kIndexVersion;
  std::uint32_t notes_checksum = 0;
  std::uint64_t stamp = 0;
  std::int64_t rows_bytes = 0;
  std::int64_t notes_bytes = 0;
};
constexpr std::int64_t kFooterBytes = sizeof(PartFooter);

template <class T>
void put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

std::string_view take_bytes(std::string_view& bytes, std::size_t size) {
  if (size > bytes.size()) fail("An RLDS index is damaged. `sinew dataset check` renews it.");
  const std::string_view front = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return front;
}

template <class T>
T take(std::string_view& bytes) {
  T value;
  std::ranges::copy(take_bytes(bytes, sizeof(T)), reinterpret_cast<char*>(&value));
  return value;
}

std::string read_range(const FileReader& file, std::int64_t offset, std::int64_t end) {
  std::string bytes(end - offset, '\0');
  file.read(offset, bytes);
  return bytes;
}

/// The size of the first `count` numbers of a packed list, or none if it has fewer.
std::optional<std::size_t> numbers_bytes(std::string_view packed, Storage storage,
                                         std::int64_t count) {
  if (storage == Storage::kFloats) {
    return count * 4 <= std::ssize(packed) ? std::optional<std::size_t>(count * 4) : std::nullopt;
  }
  for (std::size_t size = 0; size < packed.size();) {
    if (static_cast<std::uint8_t>(packed[size++]) < 0x80U && --count == 0) return size;
  }
  return std::nullopt;
}

/// Each step's stored bytes.
std::vector<std::string_view> split_into_steps(const Leaf& leaf, const ExampleList& list) {
  using Kind = ExampleList::Kind;
  if (list.kind == Kind::kEmpty) return {};
  const Kind kind = leaf.storage == Storage::kFloats     ? Kind::kFloats
                    : leaf.storage == Storage::kIntegers ? Kind::kIntegers
                                                         : Kind::kBytes;
  if (list.kind != kind) fail("'{}' has values of another type than is declared", leaf.key);
  if (kind == Kind::kBytes) return list.strings(kMaxEpisodeSteps);
  std::vector<std::string_view> steps;
  const std::int64_t count = leaf.feature.value_count();
  for (std::string_view rest = list.packed(); !rest.empty();) {
    const auto size = numbers_bytes(rest, leaf.storage, count);
    if (!size) fail("'{}' does not divide into steps of shape {}", leaf.key, leaf.feature.shape);
    if (steps.size() == kMaxEpisodeSteps) {
      fail("it has more than {} steps, the limit", kMaxEpisodeSteps);
    }
    steps.push_back(take_bytes(rest, *size));
  }
  return steps;
}

/// One record, taken apart. Failures are phrases that say what is wrong with it.
class EpisodeRecord {
 public:
  EpisodeRecord(const TfRecord& record, const RowLayout& layout)
      : record_(record), layout_(layout), leaves_(layout.schema().leaves) {
    std::map<std::string_view, ExampleList> lists;
    for (const Leaf& leaf : leaves_) lists[leaf.key] = {};
    parse_example(record.data, lists);
    const Leaf* first = nullptr;
    for (const Leaf& leaf : leaves_) {
      const std::size_t count = items_.emplace_back(split_into_steps(leaf, lists[leaf.key])).size();
      if (leaf.is_of_episode) {
        if (count != 1) fail("'{}' has {} values, where one is declared", leaf.key, count);
      } else if (first == nullptr) {
        first = &leaf;
        steps_ = static_cast<std::int32_t>(count);
      } else if (std::cmp_not_equal(count, steps_)) {
        fail("'{}' has {} steps, and '{}' has {}", first->key, steps_, leaf.key, count);
      }
    }
  }

  [[nodiscard]] std::int32_t steps() const { return steps_; }

  /// `row` holds the step before, whose values of the episode stay.
  void fill_row(std::int32_t step, char* row) const {
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      const Leaf& leaf = leaves_[i];
      if (leaf.is_of_episode && step > 0) continue;
      const std::string_view item = items_[i][step];
      char* place = row + layout_.place_of(leaf);
      if (RowLayout::holds_value(leaf)) {
        leaf.decode_numbers(item, place);
        continue;
      }
      const Location location{.offset = record_.data_offset + (item.data() - record_.data.data()),
                              .size = static_cast<std::uint32_t>(item.size()),
                              .checksum = crc32c_of(item)};
      std::memcpy(place, &location, sizeof(location));
    }
    layout_.seal(row);
  }

  /// Its offset and steps, and for each text: how many runs, and each one's first step and text.
  void append_note(std::string& notes) const {
    put(notes, record_.offset);
    put(notes, steps_);
    for (std::size_t i = 0; i < leaves_.size(); ++i) {
      if (leaves_[i].storage != Storage::kText) continue;
      std::string runs;
      std::int32_t count = 0;
      for (std::int32_t step = 0; step < std::ssize(items_[i]); ++step) {
        const std::string_view text = items_[i][step];
        if (step > 0 && text == items_[i][step - 1]) continue;
        const bool fits = text.size() <= kMaxTaskBytes;
        put(runs, step);
        put(runs, fits ? static_cast<std::int32_t>(text.size()) : kOverlongText);
        if (fits) runs += text;
        ++count;
      }
      put(notes, count);
      notes += runs;
    }
  }

 private:
  const TfRecord& record_;
  const RowLayout& layout_;
  const std::vector<Leaf>& leaves_;
  std::vector<std::vector<std::string_view>> items_;
  std::int32_t steps_ = 0;
};

class PartWriter {
 public:
  PartWriter(const RowLayout& layout, const fs::path& path) : layout_(layout), file_(path) {}

  void add(const TfRecord& record, const fs::path& shard) {
    const auto in_record = [&](const auto& action) {
      try {
        return action();
      } catch (const Error& error) {
        fail(
            "{}: the record at offset {} does not fit features.json: {}. Check that both are of "
            "one dataset.",
            shard, record.offset, error.what());
      }
    };
    const EpisodeRecord episode = in_record([&] { return EpisodeRecord(record, layout_); });
    std::string row(layout_.row_bytes(), '\0');
    for (std::int32_t step = 0; step < episode.steps(); ++step) {
      in_record([&] { episode.fill_row(step, row.data()); });
      rows_ += row;
      if (rows_.size() >= kBufferBytes) flush();
    }
    episode.append_note(notes_);
  }

  void finish(std::uint64_t stamp) {
    flush();
    const PartFooter footer{.notes_checksum = crc32c_of(notes_),
                            .stamp = stamp,
                            .rows_bytes = rows_bytes_,
                            .notes_bytes = std::ssize(notes_)};
    put(notes_, footer);
    file_.write(notes_);
    file_.commit();
  }

 private:
  static constexpr std::size_t kBufferBytes = 256'000;

  void flush() {
    file_.write(rows_);
    rows_bytes_ += std::ssize(rows_);
    rows_.clear();
  }

  const RowLayout& layout_;
  AtomicFile file_;
  std::string rows_;
  std::string notes_;
  std::int64_t rows_bytes_ = 0;
};

}  // namespace

RowLayout::RowLayout(const Schema& schema) : schema_(&schema) {
  const auto reserve = [this](std::int64_t bytes, std::int64_t alignment) {
    const std::int64_t place = (row_bytes_ + alignment - 1) / alignment * alignment;
    row_bytes_ = place + bytes;
    return place;
  };
  std::string described;
  for (const Leaf& leaf : schema.leaves) {
    const auto element = static_cast<std::int64_t>(c10::elementSize(leaf.type));
    places_.push_back(holds_value(leaf) ? reserve(leaf.value_bytes(), element)
                                        : reserve(sizeof(Location), 1));
    described += fmt::format("{} {} {} {} {}\n", leaf.key, static_cast<int>(leaf.storage),
                             c10::toString(leaf.stored_type), leaf.feature.shape, places_.back());
  }
  reserve(sizeof(std::uint32_t), 1);
  reserve(0, sizeof(double));
  digest_ = Random(kIndexVersion, described).bits();
}

bool RowLayout::holds_value(const Leaf& leaf) {
  return leaf.storage != Storage::kText && !leaf.feature.is_camera() &&
         leaf.value_bytes() <= kLargestHeldValue;
}

std::int64_t RowLayout::place_of(const Leaf& leaf) const {
  return places_[&leaf - schema_->leaves.data()];
}

Location RowLayout::location(const Leaf& leaf, const char* row) const {
  Location found;
  std::memcpy(&found, row + place_of(leaf), sizeof(found));
  return found;
}

void RowLayout::seal(char* row) const {
  const std::size_t size = row_bytes_ - sizeof(std::uint32_t);
  const std::uint32_t checksum = crc32c_of({row, size});
  std::memcpy(row + size, &checksum, sizeof(checksum));
}

bool RowLayout::is_sound(const char* row) const {
  const std::size_t size = row_bytes_ - sizeof(std::uint32_t);
  const std::uint32_t checksum = crc32c_of({row, size});
  return std::memcmp(row + size, &checksum, sizeof(checksum)) == 0;
}

void write_part(const Shard& shard, const RowLayout& layout, std::uint64_t stamp,
                const fs::path& path, const std::function<void()>& on_episode) {
  TfRecordReader reader(shard.path);
  PartWriter writer(layout, path);
  for (std::int64_t count = 0; count < shard.episodes; ++count) {
    const std::optional<TfRecord> record = reader.next();
    if (!record) {
      fail(
          "{} is truncated: it ends at offset {}, after {} of the {} episodes that "
          "dataset_info.json gives it. Download or copy the file again.",
          shard.path, reader.offset(), count, shard.episodes);
    }
    writer.add(*record, shard.path);
    on_episode();
  }
  if (const std::optional<TfRecord> record = reader.next()) {
    fail(
        "{} has a record at offset {}, beyond the {} episodes that dataset_info.json gives it. "
        "Check that both are of one dataset.",
        shard.path, record->offset, shard.episodes);
  }
  writer.finish(stamp);
}

std::map<std::uint64_t, IndexPart> list_parts(const FileReader& file) {
  std::map<std::uint64_t, IndexPart> parts;
  for (std::int64_t end = file.size(); end >= kFooterBytes;) {
    const std::int64_t notes_end = end - kFooterBytes;
    PartFooter footer;
    file.read(notes_end, {reinterpret_cast<char*>(&footer), sizeof(footer)});
    if (footer.magic != kIndexMagic || footer.version != kIndexVersion || footer.notes_bytes < 0 ||
        footer.notes_bytes > notes_end || footer.rows_bytes < 0 ||
        footer.rows_bytes > notes_end - footer.notes_bytes) {
      break;
    }
    const std::int64_t notes = notes_end - footer.notes_bytes;
    const IndexPart part{.offset = notes - footer.rows_bytes, .notes_offset = notes, .end = end};
    if (crc32c_of(read_range(file, notes, notes_end)) == footer.notes_checksum) {
      parts[footer.stamp] = part;
    }
    end = part.offset;
  }
  return parts;
}

void visit_part(const FileReader& file, const IndexPart& part, const RowLayout& layout,
                std::int32_t shard, const Leaf* text, const EpisodeVisitor& visit) {
  const std::string notes = read_range(file, part.notes_offset, part.end - kFooterBytes);
  IndexedEpisode episode{.rows_offset = part.offset, .shard = shard};
  std::vector<TextRun> runs;
  for (std::string_view rest = notes; !rest.empty();) {
    episode.record_offset = take<std::int64_t>(rest);
    episode.steps = take<std::int32_t>(rest);
    runs.clear();
    for (const Leaf& leaf : layout.schema().leaves) {
      if (leaf.storage != Storage::kText) continue;
      for (auto count = take<std::int32_t>(rest); count > 0; --count) {
        TextRun run{.first_step = take<std::int32_t>(rest)};
        if (const auto size = take<std::int32_t>(rest); size != kOverlongText) {
          run.text = take_bytes(rest, size);
        }
        if (&leaf == text) runs.push_back(run);
      }
    }
    visit(episode, runs);
    episode.rows_offset += episode.steps * layout.row_bytes();
  }
}

}  // namespace sinew::rlds
