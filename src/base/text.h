#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace sinew {

/// Without ASCII white space at either end.
std::string_view trim(std::string_view text);

/// With ASCII letters in lower case.
std::string lower_case(std::string_view text);

/// `from` must not be empty.
std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

/// The bytes of a text file as UTF-8 without a byte-order mark. Windows PowerShell writes UTF-16.
std::string decode_text(std::string_view bytes);

/// The candidate that `word` is most likely a slip for, or "" if none is near.
std::string nearest_word(std::string_view word, std::span<const std::string> candidates);

/// `text` as indented lines of at most 100 columns, each ending in a newline.
std::string wrap(std::string_view text, std::size_t indent);

/// `word` as a POSIX shell reads it back, quoted only where it has to be.
std::string shell_quote(std::string_view word);

}  // namespace sinew
