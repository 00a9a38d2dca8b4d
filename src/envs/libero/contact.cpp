#include "envs/libero/contact.h"

#include <algorithm>
#include <cmath>

#include "envs/libero/matrix.h"

namespace sinew::libero {
namespace {

/// How far out `point` lies in a box: below 1 inside it, and above 1 outside.
double depth_in_box(const mjModel& model, const mjData& data, int box, double margin,
                    const Vector3& point) {
  const Vector3 local = Matrix3::read(data.geom_xmat, box).transposed() *
                        (point - Vector3::read(data.geom_xpos, box));
  double depth = 0;
  for (int i = 0; i < 3; ++i) {
    depth = std::max(depth, std::abs(local[i]) / (model.geom_size[3 * box + i] + margin));
  }
  return depth;
}

/// MuJoCo drops a contact of two boxes that lies outside one and not well inside the other, or
/// that a later one repeats.
bool is_spurious(const mjModel& model, const mjData& data, const mjContact& shared, double margin,
                 std::span<const mjContact> this_and_later) {
  constexpr double kSlack = 1.01;
  const Vector3 point = Vector3::read(this_and_later.front().pos);
  const double first = depth_in_box(model, data, shared.geom[0], margin, point);
  const double second = depth_in_box(model, data, shared.geom[1], margin, point);
  if (std::max(first, second) > kSlack && std::min(first, second) >= 1 / kSlack) return true;
  return std::ranges::any_of(this_and_later.subspan(1), [&](const mjContact& later) {
    return Vector3::read(later.pos).values == point.values;
  });
}

/// The share of the first geom in the contact's softness.
double first_share(const mjModel& model, int first, int second) {
  if (model.geom_priority[first] != model.geom_priority[second]) {
    return model.geom_priority[first] > model.geom_priority[second] ? 1 : 0;
  }
  const double a = model.geom_solmix[first];
  const double b = model.geom_solmix[second];
  if (a < mjMINVAL) return b < mjMINVAL ? 0.5 : 0;
  return b < mjMINVAL ? 1 : a / (a + b);
}

/// All that the contacts of two geoms have in common.
mjContact shared_parameters(const mjModel& model, int first, int second, double margin) {
  mjContact contact{};
  contact.geom[0] = contact.geom1 = first;
  contact.geom[1] = contact.geom2 = second;
  for (int side = 0; side < 2; ++side) {
    contact.flex[side] = contact.elem[side] = contact.vert[side] = -1;
  }
  contact.efc_address = -1;
  contact.includemargin = margin - std::max(model.geom_gap[first], model.geom_gap[second]);

  // A geom of higher priority decides alone.
  const int a = model.geom_priority[second] > model.geom_priority[first] ? second : first;
  const int b = model.geom_priority[first] > model.geom_priority[second] ? first : second;
  contact.dim = std::max(model.geom_condim[a], model.geom_condim[b]);
  constexpr std::array kFrictionKind{0, 0, 1, 2, 2};
  for (int i = 0; i < 5; ++i) {
    contact.friction[i] = std::max({mjMINMU, model.geom_friction[3 * a + kFrictionKind[i]],
                                    model.geom_friction[3 * b + kFrictionKind[i]]});
  }
  const double share = first_share(model, first, second);
  const auto blend = [&](const double* values, int count, int i) {
    return share * values[count * a + i] + (1 - share) * values[count * b + i];
  };
  const double* solref = model.geom_solref;
  const bool are_time_constants = solref[mjNREF * a] > 0 && solref[mjNREF * b] > 0;
  for (int i = 0; i < mjNREF; ++i) {
    contact.solref[i] = are_time_constants
                            ? blend(solref, mjNREF, i)
                            : std::min(solref[mjNREF * a + i], solref[mjNREF * b + i]);
  }
  for (int i = 0; i < mjNIMP; ++i) contact.solimp[i] = blend(model.geom_solimp, mjNIMP, i);
  return contact;
}

/// The normal and two tangents, from a routine's normal and perhaps a first tangent.
void complete_frame(const mjContact& found, mjContact& contact) {
  Vector3 normal = Vector3::read(found.frame);
  normal = 1 / norm(normal) * normal;
  Vector3 tangent = Vector3::read(found.frame, 1);
  if (dot(tangent, tangent) < 0.25) {
    tangent = std::abs(normal[1]) < 0.5 ? Vector3{{0, 1, 0}} : Vector3{{0, 0, 1}};
  }
  tangent = tangent - dot(normal, tangent) * normal;
  tangent = 1 / norm(tangent) * tangent;
  std::ranges::copy(normal.values, contact.frame);
  std::ranges::copy(tangent.values, contact.frame + 3);
  std::ranges::copy(cross(normal, tangent).values, contact.frame + 6);
}

}  // namespace

void add_contacts(const mjModel& model, mjData& data, int first, int second,
                  std::span<mjContact> room) {
  const mjfCollision routine = mjCOLLISIONFUNC[model.geom_type[first]][model.geom_type[second]];
  if (routine == nullptr) return;
  const double margin = std::max(model.geom_margin[first], model.geom_margin[second]);
  const std::span<const mjContact> found =
      room.first(routine(&model, &data, room.data(), first, second, margin));
  if (found.empty()) return;

  const bool boxes = model.geom_type[first] == mjGEOM_BOX && model.geom_type[second] == mjGEOM_BOX;
  mjContact contact = shared_parameters(model, first, second, margin);
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (boxes && is_spurious(model, data, contact, margin, found.subspan(i))) continue;
    contact.dist = found[i].dist;
    contact.exclude = contact.dist >= contact.includemargin ? 1 : 0;
    std::ranges::copy(found[i].pos, contact.pos);
    complete_frame(found[i], contact);
    mj_addContact(&model, &data, &contact);
  }
}

}  // namespace sinew::libero
