#include "formats/tokenizer/bpe.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <queue>
#include <utility>

#include "formats/tokenizer/utf8.h"

namespace sinew::tokenizing {
namespace {

constexpr std::int32_t kMergedAway = -1;

std::uint64_t pair_key(std::int32_t high, std::int32_t low) {
  return (static_cast<std::uint64_t>(high) << 32U) | static_cast<std::uint32_t>(low);
}

}  // namespace

std::string byte_token(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

void Bpe::reserve(std::size_t tokens, std::size_t merges) {
  tokens_.reserve(tokens);
  merges_.reserve(merges);
}

void Bpe::add_token(std::string text, std::int32_t id) {
  tokens_[std::move(text)] = id;
  size_ = std::max(size_, std::int64_t{id} + 1);
}

bool Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto left_id = find(left);
  const auto right_id = find(right);
  const auto id = find(std::string(left).append(right));
  if (!left_id || !right_id || !id) return false;
  merges_[pair_key(*left_id, *right_id)] = {.rank = next_rank_++, .id = *id};
  return true;
}

std::optional<std::int32_t> Bpe::find(std::string_view text) const {
  const auto token = tokens_.find(std::string(text));
  if (token == tokens_.end()) return std::nullopt;
  return token->second;
}

const Bpe::Merge* Bpe::find_merge(std::int32_t left, std::int32_t right) const {
  const auto merge = merges_.find(pair_key(left, right));
  return merge == merges_.end() ? nullptr : &merge->second;
}

bool Bpe::spell_bytes(std::string_view character, std::vector<std::int32_t>& symbols) const {
  const std::size_t before = symbols.size();
  for (const char byte : character) {
    const auto id = find(byte_token(static_cast<unsigned char>(byte)));
    if (!id) {
      symbols.resize(before);
      return false;
    }
    symbols.push_back(*id);
  }
  return true;
}

std::vector<std::int32_t> Bpe::spell(std::string_view word) const {
  std::vector<std::int32_t> symbols;
  symbols.reserve(word.size());
  while (!word.empty()) {
    const std::string_view character = first_character(word);
    word.remove_prefix(character.size());
    if (const auto id = find(character)) {
      symbols.push_back(*id);
      continue;
    }
    if (settings.byte_fallback && spell_bytes(character, symbols)) continue;
    if (!settings.unknown_id) continue;
    const bool fused =
        settings.fuse_unknown && !symbols.empty() && symbols.back() == *settings.unknown_id;
    if (!fused) symbols.push_back(*settings.unknown_id);
  }
  return symbols;
}

void Bpe::encode(std::string_view word, Ids& ids) const {
  if (const auto id = settings.whole_words ? find(word) : std::nullopt) {
    ids.push_back(*id);
    return;
  }
  std::vector<std::int32_t> symbols = spell(word);
  const auto count = static_cast<std::int32_t>(symbols.size());
  std::vector<std::int32_t> previous(symbols.size());
  std::vector<std::int32_t> next(symbols.size());
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);

  // Candidates are (rank, position): the best merge first, and among equals the leftmost.
  std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> candidates;
  const auto merge_at = [&](std::int32_t at) -> const Merge* {
    if (at < 0 || symbols[at] == kMergedAway || next[at] == count) return nullptr;
    return find_merge(symbols[at], symbols[next[at]]);
  };
  const auto propose = [&](std::int32_t at) {
    if (const Merge* merge = merge_at(at)) candidates.push(pair_key(merge->rank, at));
  };
  for (std::int32_t at = 0; at < count; ++at) propose(at);

  while (!candidates.empty()) {
    const std::uint64_t candidate = candidates.top();
    candidates.pop();
    const auto at = static_cast<std::int32_t>(candidate & 0xFFFFFFFFU);
    const Merge* merge = merge_at(at);
    const bool outdated = merge == nullptr || pair_key(merge->rank, at) != candidate;
    if (outdated) continue;
    symbols[at] = merge->id;
    symbols[next[at]] = kMergedAway;
    next[at] = next[next[at]];
    if (next[at] < count) previous[next[at]] = at;
    propose(previous[at]);
    propose(at);
  }
  for (std::int32_t at = 0; at < count; at = next[at]) ids.push_back(symbols[at]);
}

}  // namespace sinew::tokenizing
