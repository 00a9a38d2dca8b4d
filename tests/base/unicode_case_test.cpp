#include "base/unicode_case.h"

#include <gtest/gtest.h>

namespace sinew {
namespace {

// Each is what Python's str.lower gives. tools/conformance/test_openvla.py tries every letter.
TEST(UnicodeCase, LowersAsPythonDoes) {
  for (const auto& [text, lower] :
       {std::pair{"", ""},
        {"Pick UP 12 Cubes!", "pick up 12 cubes!"},
        {"DÉPLACEZ Größe ẞ 杯子 🙂", "déplacez größe ß 杯子 🙂"},
        {"ВОЗЬМИ Ǆ ǅ Ⱥ K 𐐀", "возьми ǆ ǆ ⱥ k 𐐨"},
        {"İI", "i̇i"},
        {"ΟΔΟΣ Σ ΣΑ ΑΣΑ ΑΣ. ΑΣ.Α Α'Σ 1Σ", "οδος σ σα ασα ας. ασ.α α'ς 1σ"}}) {
    EXPECT_EQ(unicode_lower_case(text), lower);
  }
}

TEST(UnicodeCase, LeavesBytesThatAreNotUtf8) {
  EXPECT_EQ(unicode_lower_case("CAF\xC9 \x80X \xE2\x82"), "caf\xC9 \x80x \xE2\x82");
  // An overlong form of "A".
  EXPECT_EQ(unicode_lower_case("\xC1\x81"), "\xC1\x81");
}

}  // namespace
}  // namespace sinew
