#include "policies/pi05/prompt.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

namespace sinew::pi05 {
namespace {

/// Python's `str.strip`, which also takes Unicode spaces such as the ideographic one.
std::string_view strip_like_python(std::string_view text) {
  static constexpr std::array<std::string_view, 29> kSpaces{
      " ",      "\t",     "\n",     "\v",     "\f",     "\r",     "\x1c",   "\x1d",
      "\x1e",   "\x1f",   "\u0085", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002",
      "\u2003", "\u2004", "\u2005", "\u2006", "\u2007", "\u2008", "\u2009", "\u200a",
      "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : kSpaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

/// 256 bins over -1..1. As in the reference, anything below -1 is bin -1.
int state_bin(float value) {
  return static_cast<int>(std::clamp(std::floor(128.0 * value) + 128, -1.0, 255.0));
}

std::string cleaned_task(std::string_view task) {
  std::string words(strip_like_python(task));
  std::ranges::replace_if(words, [](char c) { return c == '_' || c == '\n'; }, ' ');
  return words;
}

}  // namespace

std::string write_prompt(std::string_view task, std::span<const float> state) {
  std::vector<int> bins(state.size());
  std::ranges::transform(state, bins.begin(), state_bin);
  return fmt::format("Task: {}, State: {};\nAction: ", cleaned_task(task), fmt::join(bins, " "));
}

std::string write_prompt(std::string_view task, std::span<const float> state,
                         const Settings& settings) {
  if (!settings.extras.state_in_prompt) return cleaned_task(task) + '\n';
  std::vector<float> values(state.begin(), state.end());
  if (settings.extras.pad_state) {
    values.resize(std::max(std::ssize(values), settings.config.max_state_dim));
  }
  return write_prompt(task, values);
}

}  // namespace sinew::pi05
