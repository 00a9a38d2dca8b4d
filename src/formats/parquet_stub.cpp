#include "base/error.h"
#include "formats/parquet.h"

namespace sinew {
namespace {

[[noreturn]] void fail_without_arrow() {
  fail("This build cannot read or write Parquet tables. Rebuild with -DSINEW_WITH_ARROW=ON.");
}

}  // namespace

struct ParquetFile::State {};
ParquetFile::ParquetFile(const fs::path&) { fail_without_arrow(); }
ParquetFile::~ParquetFile() = default;
std::int64_t ParquetFile::rows() const { fail_without_arrow(); }
std::vector<std::string> ParquetFile::column_names() const { fail_without_arrow(); }
ColumnKind ParquetFile::kind(std::string_view) const { fail_without_arrow(); }
at::Tensor ParquetFile::numbers(std::string_view) const { fail_without_arrow(); }
std::int64_t ParquetFile::width(std::string_view) const { fail_without_arrow(); }
std::vector<std::string> ParquetFile::items(std::string_view, std::int64_t, std::int64_t) const {
  fail_without_arrow();
}
std::vector<std::vector<std::string>> ParquetFile::text_lists(std::string_view) const {
  fail_without_arrow();
}
std::int64_t ParquetFile::group_start(std::int64_t) const { fail_without_arrow(); }
ParquetValues ParquetFile::group_values(std::string_view, std::int64_t) const {
  fail_without_arrow();
}

ParquetValues ParquetValues::of(std::span<const Json>) { fail_without_arrow(); }

struct ParquetWriter::State {};
ParquetWriter::ParquetWriter(const fs::path&, const std::map<std::string, std::string>&) {
  fail_without_arrow();
}
ParquetWriter::~ParquetWriter() = default;
void ParquetWriter::write(std::span<const ParquetColumn>) { fail_without_arrow(); }
std::int64_t ParquetWriter::bytes_written() const { fail_without_arrow(); }
void ParquetWriter::finish(Durability) { fail_without_arrow(); }

}  // namespace sinew
