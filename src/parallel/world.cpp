#include "parallel/world.h"

#include <utility>

namespace sinew {

void Pending::wait() {
  if (const auto finish = std::exchange(wait_, nullptr)) finish();
}

class World::Connection {};

World::World() = default;
World::~World() = default;

int World::rank() const { return 0; }
int World::size() const { return 1; }
int World::local_rank() const { return 0; }
int World::local_size() const { return 1; }

Pending World::all_reduce(const at::Tensor&) const { return {}; }

Pending World::reduce_scatter(const at::Tensor& part, const at::Tensor& whole) const {
  if (part.data_ptr() != whole.data_ptr()) part.view(-1).copy_(whole.view(-1));
  return {};
}

Pending World::all_gather(const at::Tensor& whole, const at::Tensor& part) const {
  return reduce_scatter(whole, part);
}

Pending World::broadcast(const at::Tensor&, int) const { return {}; }

std::vector<std::string> World::exchange(std::string_view text) const {
  return {std::string(text)};
}

bool World::any(bool condition) const { return condition; }
void World::barrier() const {}
void World::require_same(std::string_view, const Json&) const {}
Traffic World::traffic() const { return {}; }

const World& world() {
  static const World alone;
  return alone;
}

}  // namespace sinew
