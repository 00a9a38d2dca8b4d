#include "cli/version.h"

#include <fmt/format.h>
#include <torch/version.h>

#include "base/program_folder.h"
#include "base/system.h"
#include "device/cuda.h"

namespace sinew {

std::string describe_build() {
  const fs::path folder = program_folder();
  std::string text = fmt::format("sinew {}\n", version());
  // An installation from a git checkout has this file.
  if (const fs::path file = folder / "../share/sinew/commit"; fs::exists(file)) {
    if (const std::string line = read_file(file); !line.empty()) text += "commit: " + line;
  }
  text += fmt::format("LibTorch: {}\ndevices: cpu", TORCH_VERSION);
  if (const Driver* driver = built_in_driver()) text += fmt::format(", {}", driver->name());
  if (fs::exists(folder / "libsinew_npu.so")) text += ", npu";
  return text + "\n";
}

}  // namespace sinew
