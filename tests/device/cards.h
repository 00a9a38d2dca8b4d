#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>

#include "device/card.h"
#include "support/support.h"

namespace sinew::test {

/// The simulated card is a LibTorch device in the host's memory. It computes real numbers, with the
/// CPU's operators and the very kernel bodies of kernels/cuda, and holds a program to a card's
/// rules: no CPU tensor among its operands, no access to its memory from the host, and graphs that
/// replay recorded work on recorded addresses.
enum class CardKind : std::uint8_t { kSimulated, kReal };

/// What has happened on the simulated card so far.
struct CardCounts {
  /// Times that the host has waited for all queued work, as `item` does.
  std::int64_t waits = 0;
  /// Times that it has waited for some of it.
  std::int64_t fence_waits = 0;
  std::int64_t kernels = 0;
  std::int64_t recordings = 0;
};

/// LibTorch allows a process one kind of accelerator, so the cases of the other kind skip.
class CardTest : public ::testing::TestWithParam<CardKind> {
 protected:
  void SetUp() override;

  [[nodiscard]] c10::Device device() const { return device_; }
  [[nodiscard]] static bool is_simulated() { return GetParam() == CardKind::kSimulated; }
  [[nodiscard]] bool has_bf16() const { return !card_of(device_)->properties().emulates_bf16; }
  /// What `work` adds to the counts. They are all 0 on a real card.
  static CardCounts count(const std::function<void()>& work);

 private:
  CapturedLog log_;
  c10::Device device_ = c10::kCPU;
};

std::string name_of_kind(const ::testing::TestParamInfo<CardKind>& info);

#define ON_BOTH_CARDS(Suite)                                                                      \
  INSTANTIATE_TEST_SUITE_P(Card, Suite, ::testing::Values(CardKind::kSimulated, CardKind::kReal), \
                           name_of_kind)

}  // namespace sinew::test
