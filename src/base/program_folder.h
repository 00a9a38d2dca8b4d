#pragma once

#include "base/files.h"

namespace sinew {

/// The folder of the `sinew` program, where its plug-ins lie too. Within another's program, which
/// has loaded libsinew, it is the `bin` of that library's installation.
fs::path program_folder();

}  // namespace sinew
