#include "formats/stored_zip.h"

#include <cstdint>
#include <cstring>

#include "base/error.h"

namespace sinew {
namespace {

/// The offsets of the fields are those of PKWARE's APPNOTE.TXT, section 4.3.
class ZipDirectory {
 public:
  ZipDirectory(std::string_view archive, const fs::path& source)
      : archive_(archive), source_(&source) {}

  [[nodiscard]] std::map<std::string_view, std::string_view> list() const {
    auto [count, position] = find_directory();
    if (count > kMostFiles) refuse(fmt::format("it lists more than {} files", kMostFiles));
    std::map<std::string_view, std::string_view> files;
    for (; count > 0; --count) {
      const std::string_view header = record(position, 46, "PK\1\2");
      const std::string_view name = part(position + header.size(), number(header, 28, 2));
      const std::string_view extras =
          part(position + header.size() + name.size(), number(header, 30, 2));
      position += header.size() + name.size() + extras.size() + number(header, 32, 2);
      if (number(header, 10, 2) != 0) {
        fail("{} holds {:.80?} compressed, which torch.save never does. Load it and save it anew.",
             *source_, name);
      }
      if (!files.emplace(name, contents(header, name, extras)).second) {
        refuse(fmt::format("it lists {:.80?} twice", name));
      }
    }
    return files;
  }

 private:
  static constexpr std::uint64_t kMostFiles = 1'000'000;
  static constexpr std::uint64_t kSeeZip64 = 0xFFFF'FFFF;

  struct Place {
    std::uint64_t count;
    std::uint64_t position;
  };

  [[nodiscard]] Place find_directory() const {
    constexpr std::size_t kEndBytes = 22;
    constexpr std::size_t kLocatorBytes = 20;
    constexpr std::size_t kLongestComment = 0xFFFF;
    const std::size_t tail =
        archive_.size() - std::min(archive_.size(), kEndBytes + kLongestComment);
    const std::size_t found = archive_.substr(tail).rfind("PK\5\6");
    if (found == std::string_view::npos) {
      refuse(fmt::format("it ends after {} bytes, without its list of contents", archive_.size()));
    }
    const std::size_t end = tail + found;
    const std::string_view narrow = part(end, kEndBytes);
    if (end < kLocatorBytes || !part(end - kLocatorBytes, kLocatorBytes).starts_with("PK\6\7")) {
      return {.count = number(narrow, 10, 2), .position = number(narrow, 16, 4)};
    }
    const std::string_view wide =
        record(number(archive_, end - kLocatorBytes + 8, 8), 56, "PK\6\6");
    return {.count = number(wide, 32, 8), .position = number(wide, 48, 8)};
  }

  [[nodiscard]] std::string_view contents(std::string_view header, std::string_view name,
                                          std::string_view extras) const {
    std::string_view wide = zip64_fields(extras);
    const auto field = [&](std::size_t offset) {
      const std::uint64_t value = number(header, offset, 4);
      if (value != kSeeZip64) return value;
      const std::uint64_t wide_value = number(wide, 0, 8);
      wide.remove_prefix(8);
      return wide_value;
    };
    const std::uint64_t size = field(24);
    const std::uint64_t stored_size = field(20);
    const std::uint64_t position = field(42);
    const std::string_view local = record(position, 30, "PK\3\4");
    if (size != stored_size || part(position + local.size(), number(local, 26, 2)) != name) {
      refuse(fmt::format("the two headers of {:.80?} disagree", name));
    }
    return part(position + local.size() + name.size() + number(local, 28, 2), size);
  }

  [[nodiscard]] std::string_view zip64_fields(std::string_view extras) const {
    while (extras.size() >= 4) {
      const std::string_view fields = extras.substr(4, number(extras, 2, 2));
      if (number(extras, 0, 2) == 1) return fields;
      extras.remove_prefix(4 + fields.size());
    }
    return {};
  }

  [[nodiscard]] std::string_view part(std::uint64_t position, std::uint64_t size) const {
    if (position > archive_.size() || size > archive_.size() - position) {
      refuse(fmt::format("{} bytes at offset {} lie past its end", size, position));
    }
    return archive_.substr(position, size);
  }

  [[nodiscard]] std::string_view record(std::uint64_t position, std::uint64_t size,
                                        std::string_view signature) const {
    const std::string_view bytes = part(position, size);
    if (!bytes.starts_with(signature)) refuse(fmt::format("offset {} has no header", position));
    return bytes;
  }

  [[nodiscard]] std::uint64_t number(std::string_view bytes, std::size_t offset,
                                     std::size_t size) const {
    if (offset + size > bytes.size()) refuse("a header lacks one of its fields");
    std::uint64_t value = 0;
    std::memcpy(&value, &bytes[offset], size);
    return value;
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail("{} is truncated or damaged: {}. Copy or download it again.", *source_, cause);
  }

  std::string_view archive_;
  const fs::path* source_;
};

}  // namespace

std::map<std::string_view, std::string_view> list_stored_zip(std::string_view archive,
                                                             const fs::path& source) {
  return ZipDirectory(archive, source).list();
}

}  // namespace sinew
