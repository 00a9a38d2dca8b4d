#pragma once

#include <map>
#include <string_view>

#include "base/files.h"

namespace sinew {

/// Where each file lies in `archive`, the bytes of a ZIP or ZIP64 archive without compression, as
/// `torch.save` writes them. Only the headers are touched, so no CRC is checked. `ZipFile` reads
/// other archives, by copying. `source` names this one in errors.
std::map<std::string_view, std::string_view> list_stored_zip(std::string_view archive,
                                                             const fs::path& source);

}  // namespace sinew
