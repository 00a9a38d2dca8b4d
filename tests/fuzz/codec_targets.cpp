// Our own shortcuts through formats for which a library is the oracle.

#include <ATen/ATen.h>
#include <arrow/util/compression.h>
#include <parquet/file_reader.h>
#include <turbojpeg.h>

#include <memory>

#include "base/error.h"
#include "base/random.h"
#include "formats/common_jpeg.h"
#include "formats/parquet.h"
#include "formats/parquet_item_index.h"
#include "fuzz/target.h"
#include "support/records.h"

namespace sinew::fuzz {
namespace {

using Samples = std::vector<std::uint8_t>;
using Codec = std::unique_ptr<void, decltype(&tj3Destroy)>;

void run_jpeg(std::string_view input) {
  Samples ours;
  const bool is_decoded = decode_common_jpeg(input, [&](std::int64_t height, std::int64_t width) {
    if (height * width > 1'000'000) fail("The picture would make fuzzing slow.");
    ours = Samples(3 * height * width);
    return ours.data();
  });
  if (!is_decoded) return;
  const Codec codec(tj3Init(TJINIT_DECOMPRESS), tj3Destroy);
  const auto* bytes = reinterpret_cast<const unsigned char*>(input.data());
  Samples theirs(ours.size());
  require(tj3DecompressHeader(codec.get(), bytes, input.size()) == 0 &&
              tj3Decompress8(codec.get(), bytes, input.size(), theirs.data(), 0, TJPF_RGB) == 0,
          "libjpeg-turbo accepts the file too");
  require(ours == theirs, "the pixels are libjpeg-turbo's");
}

Inputs jpeg_seeds() {
  Inputs seeds;
  Random random(0, "pictures");
  for (const int quality : {1, 30, 75, 95, 100}) {
    for (const int optimizes : {0, 1}) {
      const auto height = static_cast<int>(1 + random.below(34));
      const auto width = static_cast<int>(16 + random.below(34));
      Samples samples(std::size_t{3} * height * width);
      for (std::size_t i = 0; i < samples.size(); ++i) samples[i] = (i / 9) + random.below(quality);
      const Codec codec(tj3Init(TJINIT_COMPRESS), tj3Destroy);
      tj3Set(codec.get(), TJPARAM_QUALITY, quality);
      tj3Set(codec.get(), TJPARAM_OPTIMIZE, optimizes);
      tj3Set(codec.get(), TJPARAM_SUBSAMP, TJSAMP_420);
      unsigned char* bytes = nullptr;
      std::size_t size = 0;
      tj3Compress8(codec.get(), samples.data(), width, 0, height, TJPF_RGB, &bytes, &size);
      seeds.emplace_back(reinterpret_cast<const char*>(bytes), size);
      tj3Free(bytes);
    }
  }
  return seeds;
}

/// Describes one column of one value, whose only chunk is larger than any input.
std::shared_ptr<parquet::FileMetaData> describe_table() {
  Random random(0, "value");
  std::array<std::string, 1> value;
  while (value[0].size() < 200'000) value[0] += test::bytes_of_number(random.bits());
  ParquetWriter writer(scratch("table.parquet"));
  writer.write(std::array{ParquetColumn{"value", ParquetColumn::Texts{value}}});
  writer.finish(Durability::kProcess);
  return parquet::ParquetFileReader::OpenFile(scratch("table.parquet"))->metadata();
}

/// A file that ends in one page of data, which has a header in Thrift's compact protocol.
std::string as_table(std::string_view stream) {
  std::string size;
  for (std::size_t rest = 2 * stream.size(); size.empty() || rest > 0; rest >>= 7U) {
    size += static_cast<char>((rest & 0x7FU) | (rest >= 0x80 ? 0x80U : 0U));
  }
  return fmt::format("PAR1\x15{1}\x15{0}\x15{0}\x2C\x15\x02\x15{1}\x15\x06\x15\x06{1}{1}{2}", size,
                     '\0', stream);
}

/// A page of a Parquet file, as Snappy has compressed it.
void run_snappy(std::string_view stream) {
  static const auto table = describe_table();
  static const auto codec = parquet::GetCodec(parquet::Compression::SNAPPY);
  const auto group = table->RowGroup(0);
  const std::string file = as_table(stream);
  std::optional<ParquetItemIndex> index;
  try {
    index.emplace(file, *group->ColumnChunk(0), *table->schema()->Column(0));
  } catch (const parquet::ParquetException& error) {
    fail("{}", error.what());  // As `ParquetFile` does.
  }
  std::string page(22 * stream.size(), '\0');
  const auto size =
      codec->Decompress(std::ssize(stream), reinterpret_cast<const std::uint8_t*>(stream.data()),
                        std::ssize(page), reinterpret_cast<std::uint8_t*>(page.data()));
  if (!size.ok()) fail("{}", size.status().ToString());
  std::int64_t row = 0;
  for (std::string_view rest(page.data(), *size); rest.size() >= 4; ++row) {
    std::uint32_t length = 0;
    rest.copy(reinterpret_cast<char*>(&length), sizeof(length));
    const std::string_view value = rest.substr(sizeof(length), length);
    rest.remove_prefix(sizeof(length) + value.size());
    index->add_row(value);
    const std::optional<std::string> item = index->item(row);
    require(!item || *item == value, "a value is the one that Snappy gives");
    if (row == 8) break;
  }
}

Inputs snappy_seeds() {
  const auto codec = parquet::GetCodec(parquet::Compression::SNAPPY);
  Inputs seeds;
  for (const std::uint32_t length : {20, 300, 40'000}) {
    std::string page;
    for (const char letter : {'a', 'b'}) {
      page += test::bytes_of_number(length) + std::string(length, letter);
    }
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(page.data());
    std::string& stream =
        seeds.emplace_back(codec->MaxCompressedLen(std::ssize(page), bytes), '\0');
    stream.resize(*codec->Compress(std::ssize(page), bytes, std::ssize(stream),
                                   reinterpret_cast<std::uint8_t*>(stream.data())));
  }
  return seeds;
}

}  // namespace

std::vector<Target> codec_targets() {
  return {{"jpeg", run_jpeg, jpeg_seeds, {std::string_view("\xFF\0", 2), "\xFF\xD9", "\xFF\xC4"}},
          {"snappy", run_snappy, snappy_seeds, {"\xF0", "\xF4", "\xFC", "\xFE\x01"}}};
}

}  // namespace sinew::fuzz
