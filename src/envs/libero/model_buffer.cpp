#include "envs/libero/model_buffer.h"

#include <mujoco/mjxmacro.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>
#include <vector>

namespace sinew::libero {
namespace {

constexpr std::size_t kArrayAlignment = 64;
constexpr std::size_t kHugePageBytes = std::size_t{2} << 20U;

struct ModelArray {
  /// Of its pointer in `mjModel`.
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

/// In the order in which MuJoCo lays them out.
std::vector<ModelArray> arrays_of(const mjModel& model) {
  const mjModel* m = &model;
  MJMODEL_POINTERS_PREAMBLE(m)
#define X(type, name, rows, columns) {offsetof(mjModel, name), sizeof(type) * m->rows * (columns)},
  return {MJMODEL_POINTERS};  // NOLINT(bugprone-sizeof-expression)
#undef X
}

std::size_t round_up_to(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

/// Most of the time that it takes to fill a large model is otherwise spent in page faults.
void prefer_huge_pages(char* bytes, std::size_t size) {
  const auto address = reinterpret_cast<std::uintptr_t>(bytes);
  const std::size_t skipped = round_up_to(address, kHugePageBytes) - address;
  if (skipped < size) madvise(bytes + skipped, size - skipped, MADV_HUGEPAGE);
}

}  // namespace

MujocoModel reallocate_model(const mjModel& source, const mjModel& resized) {
  const std::vector<ModelArray> before = arrays_of(source);
  const std::vector<ModelArray> after = arrays_of(resized);
  std::size_t size = 0;
  for (const ModelArray& array : after) size = round_up_to(size, kArrayAlignment) + array.bytes;

  MujocoModel model(new (mju_malloc(sizeof(mjModel))) mjModel(resized));
  model->buffer = nullptr;
  model->nbuffer = size;
  model->buffer = mju_malloc(size);
  char* buffer = static_cast<char*>(model->buffer);
  prefer_huge_pages(buffer, size);

  std::size_t used = 0;
  for (std::size_t i = 0; i < after.size(); ++i) {
    used = round_up_to(used, kArrayAlignment);
    char* pointer = reinterpret_cast<char*>(model.get()) + after[i].offset;
    const char* old_array = nullptr;
    char* new_array = buffer + used;
    std::memcpy(static_cast<void*>(&old_array), pointer, sizeof(old_array));
    std::memcpy(pointer, static_cast<const void*>(&new_array), sizeof(new_array));
    if (after[i].bytes == before[i].bytes) std::memcpy(new_array, old_array, after[i].bytes);
    used += after[i].bytes;
  }
  return model;
}

}  // namespace sinew::libero
