#include "base/error.h"
#include "parallel/collectives.h"

namespace sinew {

std::unique_ptr<Collectives> connect_cards(const c10::intrusive_ptr<c10d::Store>& /*store*/,
                                           const Link& /*link*/, c10::Device device) {
  if (!device.is_cuda()) return nullptr;
  fail(
      "Several ranks on cards need NCCL, and this build did not find nccl.h. Build again with its "
      "folder in NCCL_INCLUDE_DIR, or use one rank.");
}

}  // namespace sinew
