#include "base/api_key.h"

#include <algorithm>

#include "base/error.h"
#include "base/secrets.h"
#include "base/text.h"
#include "base/variables.h"

namespace sinew {

std::string read_api_key(const fs::path& file) {
  const std::string text =
      file.empty() ? process_variable(kKeyVariable) : decode_text(read_file(file));
  std::string key(trim(text));
  register_secret(key);
  const std::string source = file.empty() ? kKeyVariable : file.string();
  if (key.empty() && (!file.empty() || !text.empty())) {
    fail_usage("{} holds no key. Put one there, such as the output of `openssl rand -hex 24`.",
               source);
  }
  if (!std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
    fail_usage("The key in {} must be one word of printable ASCII, to fit in a header.", source);
  }
  return key;
}

}  // namespace sinew
