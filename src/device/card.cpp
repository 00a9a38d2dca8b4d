#include "device/card.h"

#include <vector>

namespace sinew {
namespace {

/// Never destroyed: when the process ends, the driver may be gone before us.
std::vector<std::unique_ptr<Card>>& known_cards() {
  static auto* const cards = new std::vector<std::unique_ptr<Card>>();
  return *cards;
}

}  // namespace

Card& add_card(std::unique_ptr<Card> card) {
  std::erase_if(known_cards(),
                [&](const auto& known) { return known->device() == card->device(); });
  return *known_cards().emplace_back(std::move(card));
}

Card* card_of(c10::Device device) {
  for (const auto& card : known_cards()) {
    if (card->device() == device) return card.get();
  }
  return nullptr;
}

Card* card_named(std::string_view name) {
  for (const auto& card : known_cards()) {
    if (card->device().str() == name) return card.get();
  }
  return nullptr;
}

}  // namespace sinew
