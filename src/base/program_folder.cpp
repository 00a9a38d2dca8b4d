#include "base/program_folder.h"

#include <dlfcn.h>
#include <link.h>

namespace sinew {

fs::path program_folder() {
  Dl_info symbol{};
  void* holder = nullptr;
  dladdr1(reinterpret_cast<const void*>(&program_folder), &symbol, &holder, RTLD_DL_LINKMAP);
  // The loader has no name for the program itself.
  const fs::path library = holder != nullptr ? static_cast<link_map*>(holder)->l_name : "";
  std::error_code ignored;
  if (library.empty()) return fs::read_symlink("/proc/self/exe", ignored).parent_path();
  return fs::canonical(library, ignored).parent_path().replace_filename("bin");
}

}  // namespace sinew
