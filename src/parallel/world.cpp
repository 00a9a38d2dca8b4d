#include "parallel/world.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/ranks.h"
#include "device/ranges.h"
#include "parallel/connection.h"

namespace sinew {
namespace {

constexpr std::size_t kListedDisagreements = 6;

const World* joined_world = nullptr;

/// The same memory as one row, unknown to autograd.
at::Tensor flat_view(const at::Tensor& tensor) {
  if (!tensor.is_contiguous()) fail("Ranks can only exchange contiguous tensors.");
  return tensor.tensor_data().view(-1);
}

void require_parts(const at::Tensor& part, const at::Tensor& whole, int count) {
  if (whole.numel() != part.numel() * count || whole.dtype() != part.dtype() ||
      whole.device() != part.device()) {
    fail("A tensor of {} values is not {} parts of {} values of its type and device.",
         whole.numel(), count, part.numel());
  }
}

/// Around the start of a collective. A profile knows a card's kernels by what queued them.
struct StartRange {
  StartRange(const char* name, const at::Tensor& values) : call(name, {&values}) {}

  ProfileRange communication{phase::kCommunication};
  OperatorRange call;
};

Pending watched(World::Connection& connection, Pending pending) {
  return Pending([&connection, pending = std::move(pending)]() mutable {
    connection.wait_in([&] { pending.wait(); });
  });
}

at::Tensor borrow_bytes(void* data, std::size_t size) {
  return at::from_blob(data, {static_cast<std::int64_t>(size)}, at::kByte);
}

/// Each value that is not an object, as text, under its dotted name.
void collect_leaves(const Json& value, const std::string& name,
                    std::map<std::string, std::string>& leaves) {
  if (!value.is_object()) {
    leaves[name] = dump_json(value);
    return;
  }
  for (const auto& [key, member] : value.items()) {
    collect_leaves(member, name.empty() ? key : fmt::format("{}.{}", name, key), leaves);
  }
}

/// A line such as "seed is 1 on rank 0, and 2 on ranks 1-3" for each value that differs.
std::vector<std::string> disagreements(const std::vector<std::string>& texts) {
  std::vector<std::map<std::string, std::string>> leaves(texts.size());
  std::map<std::string, std::string> names;
  for (std::size_t rank = 0; rank < texts.size(); ++rank) {
    collect_leaves(parse_json(texts[rank], "a rank's values"), "", leaves[rank]);
    names.insert(leaves[rank].begin(), leaves[rank].end());
  }
  std::vector<std::string> lines;
  for (const auto& [name, unused] : names) {
    std::map<std::string, std::vector<int>> ranks_by_value;
    std::vector<std::string> values;
    for (int rank = 0; rank < std::ssize(texts); ++rank) {
      const std::string& value = leaves[rank].try_emplace(name, "absent").first->second;
      if (!ranks_by_value.contains(value)) values.push_back(value);
      ranks_by_value[value].push_back(rank);
    }
    if (values.size() == 1) continue;
    values.resize(std::min(values.size(), kListedDisagreements));
    for (std::string& value : values) {
      value = fmt::format("{:.120} on {}", value, name_ranks(ranks_by_value[value]));
    }
    lines.push_back(
        fmt::format("{} is {}", name.empty() ? "it" : name, fmt::join(values, ", and ")));
  }
  return lines;
}

}  // namespace

void Pending::wait() {
  if (const auto finish = std::exchange(wait_, nullptr)) finish();
}

World::World() = default;
World::World(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}
World::~World() = default;

int World::rank() const { return connection_ ? connection_->link().launch().rank : 0; }
int World::size() const { return connection_ ? connection_->link().launch().size : 1; }
int World::local_rank() const { return connection_ ? connection_->link().local_rank() : 0; }
int World::local_size() const { return connection_ ? connection_->link().local_size() : 1; }

Pending World::all_reduce(const at::Tensor& values) const {
  if (!connection_) return {};
  const at::Tensor flat = flat_view(values);
  connection_->count(&Traffic::all_reduce_bytes, flat.nbytes());
  const StartRange range("sinew::all_reduce", flat);
  return watched(*connection_, connection_->for_device_of(flat).all_reduce(flat));
}

Pending World::reduce_scatter(const at::Tensor& part, const at::Tensor& whole) const {
  require_parts(part, whole, size());
  if (!connection_) {
    if (part.data_ptr() != whole.data_ptr()) flat_view(part).copy_(flat_view(whole));
    return {};
  }
  connection_->count(&Traffic::reduce_scatter_bytes, whole.nbytes());
  const StartRange range("sinew::reduce_scatter", whole);
  return watched(*connection_, connection_->for_device_of(whole).reduce_scatter(flat_view(part),
                                                                                flat_view(whole)));
}

Pending World::all_gather(const at::Tensor& whole, const at::Tensor& part) const {
  if (!connection_) return reduce_scatter(whole, part);
  require_parts(part, whole, size());
  connection_->count(&Traffic::all_gather_bytes, whole.nbytes());
  const StartRange range("sinew::all_gather", whole);
  return watched(*connection_,
                 connection_->for_device_of(whole).all_gather(flat_view(whole), flat_view(part)));
}

Pending World::broadcast(const at::Tensor& values, int from) const {
  if (!connection_) return {};
  const at::Tensor flat = flat_view(values);
  connection_->count(&Traffic::other_bytes, flat.nbytes());
  const StartRange range("sinew::broadcast", flat);
  return watched(*connection_, connection_->for_device_of(flat).broadcast(flat, from));
}

std::vector<std::string> World::exchange(std::string_view text) const {
  if (!connection_) return {std::string(text)};
  const auto gather = [this](void* all, void* own, std::size_t bytes) {
    connection_->count(&Traffic::other_bytes, bytes * size());
    watched(*connection_, connection_->hosts().all_gather(borrow_bytes(all, bytes * size()),
                                                          borrow_bytes(own, bytes)))
        .wait();
  };
  std::vector<std::uint64_t> lengths(size(), text.size());
  gather(lengths.data(), &lengths[rank()], sizeof(std::uint64_t));
  const std::size_t longest = std::ranges::max(lengths);
  std::string all(longest * size(), '\0');
  text.copy(all.data() + (rank() * longest), text.size());
  gather(all.data(), all.data() + (rank() * longest), longest);
  std::vector<std::string> texts(size());
  for (int each = 0; each < size(); ++each) texts[each] = all.substr(each * longest, lengths[each]);
  return texts;
}

bool World::any(bool condition) const {
  if (!connection_) return condition;
  connection_->count(&Traffic::other_bytes, 1);
  connection_->wait_in([&] { condition = connection_->hosts().any(condition); });
  return condition;
}

void World::barrier() const { static_cast<void>(any(false)); }

void World::require_same(std::string_view what, const Json& values) const {
  if (!connection_) return;
  const std::string own = dump_json(values);
  if (!any(from_leader([&] { return std::string(own); }) != own)) return;
  std::vector<std::string> lines = disagreements(exchange(own));
  if (lines.empty()) return;
  if (const std::size_t count = lines.size(); count > kListedDisagreements) {
    lines.resize(kListedDisagreements);
    lines.push_back(fmt::format("and {} more", count - kListedDisagreements));
  }
  fail(
      "The ranks disagree on their {}:\n  {}\nGive every rank the same command, program and files.",
      what, fmt::join(lines, "\n  "));
}

std::string World::from_leader(const std::function<std::string()>& compute) const {
  std::string text = is_leader() ? compute() : "";
  if (!connection_) return text;
  std::uint64_t length = text.size();
  broadcast(borrow_bytes(&length, sizeof(length)), 0).wait();
  text.resize(length);
  broadcast(borrow_bytes(text.data(), length), 0).wait();
  return text;
}

void World::spread_stop() const {
  if (connection_) {
    connection_->link().settle_stop();
  } else {
    request_stop();
  }
}

void World::tell_leader(std::string_view text) const {
  if (connection_) connection_->link().tell_leader(text);
}

std::vector<std::string> World::take_notices() const {
  return connection_ ? connection_->link().take_notices() : std::vector<std::string>();
}

Traffic World::traffic() const { return connection_ ? connection_->traffic() : Traffic{}; }

const World& world() {
  static const World alone;
  return joined_world != nullptr ? *joined_world : alone;
}

void set_world(const World* joined) { joined_world = joined; }

}  // namespace sinew
