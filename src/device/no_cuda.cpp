#include "device/cuda.h"

namespace sinew {

Driver* built_in_driver() { return nullptr; }

}  // namespace sinew
