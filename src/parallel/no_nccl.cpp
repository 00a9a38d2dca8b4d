#include "base/error.h"
#include "parallel/nccl.h"

namespace sinew {

Driver::Group connect_nccl(const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/,
                           int /*size*/, c10::Device /*device*/) {
  fail(
      "Several ranks on cards need NCCL, and this build did not find nccl.h (under ROCm, "
      "rccl/rccl.h). Build again with its folder in NCCL_INCLUDE_DIR, or use one rank.");
}

}  // namespace sinew
