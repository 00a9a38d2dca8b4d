#include "policies/openvla/prompt.h"

#include "base/unicode_case.h"
#include "policies/inputs.h"

namespace sinew::openvla {
namespace {

/// Llama's lone space, which in training text stands between "Out:" and the action.
constexpr std::int64_t kSpaceToken = 29871;
/// OpenVLA's `llm_max_length`.
constexpr std::int64_t kMostPromptTokens = 2048;

}  // namespace

std::string prompt_for(std::string_view task) {
  return fmt::format("In: What action should the robot take to {}?\nOut:",
                     unicode_lower_case(task));
}

TokenIds tokenize_prompt(const Tokenizer& tokenizer, std::string_view task, const Sizes& sizes) {
  TokenIds ids = tokenizer.encode(prompt_for(task), kMostPromptTokens);
  if (std::ssize(ids) == kMostPromptTokens || ids.size() < 2) {
    fail("The instruction \"{:.60}\" gives {} tokens. Shorten it, and check --policy.tokenizer.",
         task, ids.size() < 2 ? "no" : fmt::format("{} or more", kMostPromptTokens));
  }
  check_token_ids(ids, sizes.vocabulary, task);
  if (ids.back() != kSpaceToken && kSpaceToken < sizes.vocabulary) ids.push_back(kSpaceToken);
  return ids;
}

}  // namespace sinew::openvla
