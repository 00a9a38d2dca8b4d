// A `Fleet` for the lanes of the namespace that includes this after task-inl.h. It also needs
// `kLanes`, `splat`, and the loads and stores that scalar.cpp has.

/// Writes the lanes of each field that it visits to the next column of `count` rows.
template <class Lane, class Cell>
auto saver(Cell* column, std::int64_t count, std::int64_t width) {
  return [=](const auto& field) mutable {
    std::array<Lane, kLanes> lanes{};
    std::memcpy(lanes.data(), &field, sizeof(lanes));
    for (std::int64_t lane = 0; lane < count; ++lane) column[lane * width] = lanes[lane];
    ++column;
  };
}

/// The reverse. Spare lanes get copies of the last row.
template <class Lane, class Cell>
auto loader(const Cell* column, std::int64_t count, std::int64_t width) {
  return [=](auto& field) mutable {
    std::array<Lane, kLanes> lanes{};
    for (std::int64_t lane = 0; lane < kLanes; ++lane) {
      lanes[lane] = static_cast<Lane>(column[std::min(lane, count - 1) * width]);
    }
    std::memcpy(static_cast<void*>(&field), lanes.data(), sizeof(lanes));
    ++column;
  };
}

class LaneFleet final : public Fleet {
 public:
  LaneFleet(const Settings& settings, std::int64_t count)
      : settings_(settings),
        count_(count),
        groups_((count + kLanes - 1) / kLanes),
        tallies_(groups_.size()) {
    clear_tallies();
  }

  [[nodiscard]] std::int64_t group_size() const override { return kLanes; }

  void step(std::int64_t begin, std::int64_t end, const StepArrays& arrays) override {
    for (std::int64_t group = begin; group < end; ++group) {
      const std::int64_t first = group * kLanes;
      const StepArrays rows{.actions = arrays.actions + first * kActionSize,
                            .observations = arrays.observations + first * kObservationSize,
                            .rewards = arrays.rewards + first,
                            .ended = arrays.ended + first,
                            .truncated = arrays.truncated + first};
      if (drones_in(group) == kLanes) {
        step_group(group, rows);
      } else {
        step_last_group(group, rows);
      }
    }
  }

  void observe(float* observations) const override {
    for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
      std::array<float, kLanes * kObservationSize> rows{};
      store_rows(observation_of(groups_[group], settings_), rows.data());
      observations = std::copy_n(rows.data(), drones_in(group) * kObservationSize, observations);
    }
  }

  std::array<double, kSumNames.size()> take_sums() override {
    std::array<double, kSumNames.size()> sums{};
    for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
      for (std::size_t i = 0; i < sums.size(); ++i) {
        std::array<float, kLanes> lanes{};
        store_lanes(tallies_[group][i], lanes.data());
        for (std::int64_t lane = 0; lane < drones_in(group); ++lane) sums[i] += lanes[lane];
      }
    }
    clear_tallies();
    return sums;
  }

  void save(float* reals, std::int64_t* words) const override {
    const std::int64_t width = real_count(settings_);
    for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
      const std::int64_t first = group * kLanes;
      const std::int64_t count = drones_in(group);
      for_each_real(groups_[group], settings_, saver<float>(reals + first * width, count, width));
      for_each_word(groups_[group],
                    saver<std::uint32_t>(words + first * kWordCount, count, kWordCount));
    }
  }

  void load(const float* reals, const std::int64_t* words) override {
    const std::int64_t width = real_count(settings_);
    for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
      const std::int64_t first = group * kLanes;
      const std::int64_t count = drones_in(group);
      for_each_real(groups_[group], settings_, loader<float>(reals + first * width, count, width));
      for_each_word(groups_[group],
                    loader<std::uint32_t>(words + first * kWordCount, count, kWordCount));
    }
  }

 private:
  /// Not with `{}`, which leaves Arm's vectors as they are.
  void clear_tallies() {
    for (Tally& tally : tallies_) {
      for (Real& sum : tally) sum = splat(0);
    }
  }

  [[nodiscard]] std::int64_t drones_in(std::int64_t group) const {
    return std::min(kLanes, count_ - group * kLanes);
  }

  /// Never inlined, so that one piece of machine code serves every drone, and rounds alike.
  [[gnu::noinline]] void step_group(std::int64_t group, const StepArrays& rows) {
    Drone& drones = groups_[group];
    const Events events = fly_on(drones, tallies_[group], load_rows(rows.actions), settings_);
    store_lanes(events.reward, rows.rewards);
    store_lanes(one_where(events.ended), rows.ended);
    store_lanes(one_where(events.ended && !events.crashed), rows.truncated);
    store_rows(observation_of(drones, settings_), rows.observations);
  }

  /// Its spare lanes fly too, but have no rows.
  void step_last_group(std::int64_t group, const StepArrays& rows) {
    const std::int64_t count = drones_in(group);
    std::array<float, kLanes * kActionSize> actions{};
    std::array<float, kLanes * kObservationSize> observations{};
    std::array<float, kLanes> rewards{};
    std::array<float, kLanes> ended{};
    std::array<float, kLanes> truncated{};
    std::copy_n(rows.actions, count * kActionSize, actions.data());
    step_group(group, {actions.data(), observations.data(), rewards.data(), ended.data(),
                       truncated.data()});
    std::copy_n(observations.data(), count * kObservationSize, rows.observations);
    std::copy_n(rewards.data(), count, rows.rewards);
    std::copy_n(ended.data(), count, rows.ended);
    std::copy_n(truncated.data(), count, rows.truncated);
  }

  Settings settings_;
  std::int64_t count_;
  std::vector<Drone> groups_;
  std::vector<Tally> tallies_;
};
