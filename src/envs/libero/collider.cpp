#include "envs/libero/collider.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "envs/libero/contact.h"
#include "envs/libero/poses.h"

namespace sinew::libero {
namespace {

constexpr double kForever = std::numeric_limits<double>::infinity();
/// A gap between bounding spheres below which a closer look pays.
constexpr double kWideGap = 0.02;

/// At most the distance between two geoms, of which only the first may be a plane.
double least_gap(const mjModel& model, const mjData& data, int first, int second) {
  const Vector3 origin = Vector3::read(data.geom_xpos, first);
  if (model.geom_type[first] == mjGEOM_PLANE) {
    const Vector3 normal = Matrix3::read(data.geom_xmat, first).column(2);
    const BoundingBox box(model, data, second);
    return dot(normal, box.centre - origin) - box.reach(normal);
  }
  const double spheres = norm(Vector3::read(data.geom_xpos, second) - origin) -
                         model.geom_rbound[first] - model.geom_rbound[second];
  if (spheres > kWideGap) return spheres;
  const BoundingBox a(model, data, first);
  const BoundingBox b(model, data, second);
  return std::max({spheres, a.gap_to(b), b.gap_to(a)});
}

}  // namespace

Collider::Collider(const mjModel& model)
    : model_(&model), located_in_(model.ngeom, -1), found_(mjMAXCONPAIR) {
  for (int body = 0; body < model.nbody; ++body) add_solid(body);
  for (int first = 0; first < std::ssize(solids_); ++first) {
    for (int second = first + 1; second < std::ssize(solids_); ++second) {
      if (may_touch(solids_[first].body, solids_[second].body)) {
        pairs_.push_back({.first = first, .second = second});
      }
    }
  }
}

void Collider::add_solid(int body) {
  const mjModel& model = *model_;
  Solid solid{.body = body};
  for (int i = 0; i < model.body_geomnum[body]; ++i) {
    const int geom = model.body_geomadr[body] + i;
    if (model.geom_contype[geom] == 0 && model.geom_conaffinity[geom] == 0) continue;
    solid.geoms.push_back(geom);
    solid.centre = solid.centre + Vector3::read(model.geom_pos, geom);
  }
  if (solid.geoms.empty()) return;
  solid.centre = 1.0 / static_cast<double>(solid.geoms.size()) * solid.centre;
  for (const int geom : solid.geoms) {
    const double own = model.geom_type[geom] == mjGEOM_PLANE ? kForever : model.geom_rbound[geom];
    solid.radius = std::max(solid.radius, norm(Vector3::read(model.geom_pos, geom) - solid.centre) +
                                              own + model.geom_margin[geom]);
  }
  solids_.push_back(std::move(solid));
}

bool Collider::may_touch(int first_body, int second_body) const {
  const mjModel& model = *model_;
  const int first = model.body_weldid[first_body];
  const int second = model.body_weldid[second_body];
  const auto parent = [&](int weld) { return model.body_weldid[model.body_parentid[weld]]; };
  if (first == second) return false;
  if (first != 0 && second != 0 && (first == parent(second) || second == parent(first))) {
    return false;
  }
  const std::span<const int> excluded(model.exclude_signature, model.nexclude);
  return std::ranges::find(excluded, (first_body << 16) + second_body) == excluded.end();
}

void Collider::forget() {
  for (Solid& solid : solids_) {
    solid.travel = 0;
    solid.last_centre = {};
    solid.last_rotation = {};
  }
  for (SolidPair& pair : pairs_) {
    pair.clear_until = 0;
    pair.geoms_clear_until.clear();
  }
}

void Collider::collide(mjData& data, std::span<const std::uint8_t> moving) {
  ++round_;
  data.ncon = 0;
  data.parena = 0;
  for (Solid& solid : solids_) track(solid, data);
  for (SolidPair& pair : pairs_) {
    const Solid& first = solids_[pair.first];
    const Solid& second = solids_[pair.second];
    if (first.travel + second.travel < pair.clear_until) continue;
    if (moving[first.body] != 0 || moving[second.body] != 0) examine(pair, data);
  }
}

void Collider::track(Solid& solid, const mjData& data) const {
  const Vector3 centre =
      Vector3::read(data.xpos, solid.body) + Matrix3::read(data.xmat, solid.body) * solid.centre;
  const auto rotation = Matrix<4, 1>::read(data.xquat, solid.body);
  if (model_->body_weldid[solid.body] != 0) {
    // A point at distance r moves by at most 2 r times the change of the quaternion.
    solid.travel +=
        norm(centre - solid.last_centre) + 2 * solid.radius * norm(rotation - solid.last_rotation);
  }
  solid.last_centre = centre;
  solid.last_rotation = rotation;
}

void Collider::examine(SolidPair& pair, mjData& data) {
  const Solid& first = solids_[pair.first];
  const Solid& second = solids_[pair.second];
  const double travel = first.travel + second.travel;
  const double gap = norm(first.last_centre - second.last_centre) - first.radius - second.radius;
  if (gap > 0) {
    pair.clear_until = travel + gap;
    return;
  }
  pair.geoms_clear_until.resize(first.geoms.size() * second.geoms.size());
  double* clear_until = pair.geoms_clear_until.data();
  double soonest = kForever;
  for (const int a : first.geoms) {
    for (const int b : second.geoms) {
      if (travel >= *clear_until) *clear_until = travel + examine_geoms(a, b, data);
      soonest = std::min(soonest, *clear_until++);
    }
  }
  pair.clear_until = soonest;
}

double Collider::examine_geoms(int first, int second, mjData& data) {
  const mjModel& model = *model_;
  if ((model.geom_contype[first] & model.geom_conaffinity[second]) == 0 &&
      (model.geom_contype[second] & model.geom_conaffinity[first]) == 0) {
    return kForever;
  }
  if (model.geom_type[first] > model.geom_type[second]) std::swap(first, second);
  for (const int geom : {first, second}) {
    if (std::exchange(located_in_[geom], round_) != round_) locate_geom(model, data, geom);
  }
  const double margin = std::max(model.geom_margin[first], model.geom_margin[second]);
  const double gap = least_gap(model, data, first, second) - margin;
  if (gap > 0) return gap;
  add_contacts(model, data, first, second, found_);
  return 0;
}

}  // namespace sinew::libero
