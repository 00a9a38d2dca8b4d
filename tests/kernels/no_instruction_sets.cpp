#include <gtest/gtest.h>

#include "kernels/twins.h"

namespace sinew::test {

void for_each_instruction_set(const std::function<void()>& /*check*/) {
  GTEST_SKIP() << "built without SINEW_WITH_HIGHWAY, so there are no fast paths";
}

}  // namespace sinew::test
