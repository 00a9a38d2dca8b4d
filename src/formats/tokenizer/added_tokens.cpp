#include "formats/tokenizer/added_tokens.h"

#include "formats/tokenizer/utf8.h"

namespace sinew::tokenizing {

void AddedTokens::add(std::string_view spelling, const AddedToken& token) {
  std::size_t node = 0;
  for (const char byte : spelling) {
    node = nodes_[node].children.try_emplace(byte, nodes_.size()).first->second;
    if (node == nodes_.size()) nodes_.emplace_back();
  }
  nodes_[node].token = tokens_.size();
  tokens_.push_back(token);
}

void AddedTokens::encode(std::string_view text, Ids& ids,
                         const std::function<void(std::string_view, bool)>& encode_between) const {
  std::size_t done = 0;
  for (std::size_t begin = 0; begin < text.size();) {
    const AddedToken* token = nullptr;
    std::size_t end = begin + 1;
    const Node* node = nodes_.data();
    for (std::size_t at = begin; at < text.size(); ++at) {
      const auto child = node->children.find(text[at]);
      if (child == node->children.end()) break;
      node = &nodes_[child->second];
      if (!node->token) continue;
      token = &tokens_[*node->token];
      end = at + 1;
    }
    if (token != nullptr) {
      // `done` is past `begin` where an earlier token swallowed white space that is a token too.
      std::string_view between = done < begin ? text.substr(done, begin - done) : "";
      if (token->strip_left) between = without_trailing_space(between);
      if (!between.empty()) encode_between(between, done == 0);
      ids.push_back(token->id);
      done =
          token->strip_right ? text.size() - without_leading_space(text.substr(end)).size() : end;
    }
    begin = end;
  }
  if (done < text.size()) encode_between(text.substr(done), done == 0);
}

}  // namespace sinew::tokenizing
