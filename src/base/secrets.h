#pragma once

#include <string>
#include <string_view>

#include "base/json.h"

// Keeps credentials out of what Sinew prints and stores. All calls are thread-safe.
namespace sinew {

/// From now on `redacted` hides `value`. One under 8 bytes is ignored: hiding it would garble
/// ordinary words, and show by the gaps what it is.
void register_secret(std::string_view value);

/// `text` with `***` in place of:
/// - registered values, and those of variables such as `AWS_SECRET_ACCESS_KEY` and `HF_TOKEN`,
///   also where they are percent-encoded or escaped for JSON;
/// - the `user:password` of a URL;
/// - signatures and tokens in a URL's query, a flag or an `Authorization` header.
/// The log does this to every line. Call it for text that leaves the process in any other way.
std::string redacted(std::string_view text);

/// The same for each text in options that are saved to be read again. Here a value counts only from
/// 20 bytes, as all issued keys have, since a test server's `minioadmin` may also name a folder.
Json redacted_options(Json values);

}  // namespace sinew
