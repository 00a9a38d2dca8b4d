#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <set>
#include <utility>

#include "kernels/simd/int8.h"
#include "kernels/simd/loops.h"
#include "kernels/twins.h"

namespace sinew::test {

void for_each_instruction_set(const std::function<void()>& check) {
  std::set<std::pair<const void*, const void*>> seen;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    // The loops are not compiled for every target, so allow the lesser ones too.
    hwy::SetSupportedTargetsForTest(hwy::SupportedTargets() & ~(target - 1));
    if (seen.emplace(kernels::simd::loops(), kernels::simd::int8_loops()).second) {
      SCOPED_TRACE(kernels::simd::loops()->name);
      check();
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

}  // namespace sinew::test
