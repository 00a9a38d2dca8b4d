#include "device/huge_pages.h"

#include <sys/mman.h>

#include <memory>

namespace sinew {

void ask_for_huge_pages(void* memory, std::size_t bytes) {
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace sinew
