#include "parallel/division.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/random.h"
#include "parallel/agenda.h"

namespace sinew::test {
namespace {

TEST(BatchDivision, SharesTileTheStepPassByPass) {
  Random random(1, "division");
  for (int trial = 0; trial < 300; ++trial) {
    const BatchDivision division{1 + random.below(90), 1 + random.below(9), 1 + random.below(7)};
    std::int64_t next = 0;
    for (std::int64_t pass = 0; pass < division.passes(); ++pass) {
      ASSERT_GT(division.shares(0).at(pass).size, 0);
      for (std::int64_t rank = 0; rank < division.ranks; ++rank) {
        const BatchShare share = division.shares(rank).at(pass);
        ASSERT_EQ(share.offset, next);
        ASSERT_LE(share.size, division.batch_size);
        ASSERT_GE(share.size, division.shares(0).at(pass).size - 1);
        next += share.size;
      }
    }
    ASSERT_EQ(next, division.global_size);
    ASSERT_LT((division.passes() - 1) * division.batch_size * division.ranks, division.global_size);
  }
}

bool holds_in_order(const Errands& script, const Errands& list) {
  std::size_t found = 0;
  for (const Errand& errand : script) found += found < list.size() && errand == list[found] ? 1 : 0;
  return found == list.size();
}

TEST(Errands, AMergedScriptHoldsEveryListAndNoMoreThanTheFullest) {
  Random random(1, "errands");
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<Errands> lists(3);
    for (Errands& list : lists) {
      list.resize(random.below(12));
      for (Errand& errand : list) errand.subject = random.below(5);
    }
    const Errands script = merge_errands(lists);
    for (const Errands& list : lists) ASSERT_TRUE(holds_in_order(script, list));
    lists.push_back(script);
    ASSERT_EQ(merge_errands(lists), script);
  }
}

}  // namespace
}  // namespace sinew::test
