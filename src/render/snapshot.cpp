#include "render/snapshot.h"

#include <array>

#include "base/error.h"

namespace sinew {
namespace {

template <class Owner, class Value>
struct OwnedArray {
  Value* Owner::* field;
  int size;
};

std::array<OwnedArray<mjData, mjtNum>, 8> pose_arrays(const mjModel& model) {
  return {{{&mjData::geom_xpos, 3 * model.ngeom},
           {&mjData::geom_xmat, 9 * model.ngeom},
           {&mjData::site_xpos, 3 * model.nsite},
           {&mjData::site_xmat, 9 * model.nsite},
           {&mjData::cam_xpos, 3 * model.ncam},
           {&mjData::cam_xmat, 9 * model.ncam},
           {&mjData::light_xpos, 3 * model.nlight},
           {&mjData::light_xdir, 3 * model.nlight}}};
}

std::array<OwnedArray<mjModel, float>, 2> colour_arrays(const mjModel& model) {
  return {{{&mjModel::geom_rgba, 4 * model.ngeom}, {&mjModel::site_rgba, 4 * model.nsite}}};
}

void gather_arrays(const auto& arrays, const auto& owner, auto& values) {
  values.clear();
  for (const auto& [field, size] : arrays) {
    values.insert(values.end(), owner.*field, (owner.*field) + size);
  }
}

template <class Value>
void lend_arrays(const auto& arrays, const std::vector<Value>& values, auto& owner) {
  std::size_t total = 0;
  for (const auto& array : arrays) total += array.size;
  if (total != values.size()) fail("Cannot draw a snapshot that was not taken of this model.");
  auto* next = const_cast<Value*>(values.data());
  for (const auto& [field, size] : arrays) {
    owner.*field = next;
    next += size;
  }
}

}  // namespace

void Snapshot::take(const mjModel& model, const mjData& data) {
  gather_arrays(pose_arrays(model), data, poses_);
  gather_arrays(colour_arrays(model), model, colours_);
}

void Snapshot::lend_to(mjModel& model, mjData& data) const {
  lend_arrays(pose_arrays(model), poses_, data);
  lend_arrays(colour_arrays(model), colours_, model);
}

}  // namespace sinew
