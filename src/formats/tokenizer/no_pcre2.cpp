#include "base/error.h"
#include "formats/tokenizer/pattern.h"

namespace sinew::tokenizing {

Pattern compile_pattern(std::string_view /*expression*/, std::string_view source) {
  fail("{} splits text by a pattern. Build Sinew with -DSINEW_WITH_PCRE2=ON to read it", source);
}

}  // namespace sinew::tokenizing
