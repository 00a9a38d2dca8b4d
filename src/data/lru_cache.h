#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace sinew {

/// Keeps the values used last, up to a total cost. Thread-safe; a value outlives its eviction for
/// as long as a caller holds it.
template <class Value>
class LruCache {
 public:
  explicit LruCache(std::int64_t capacity) : capacity_(capacity) {}

  /// The value under `key`, from `make()` if it is not held. That runs without the lock, so two
  /// threads may both make it.
  template <class Make, class Cost>
  std::shared_ptr<const Value> get(std::size_t key, const Make& make, const Cost& cost) {
    std::unique_lock lock(mutex_);
    if (!positions_.contains(key)) {
      lock.unlock();
      std::shared_ptr<const Value> value = make();
      lock.lock();
      if (!positions_.contains(key)) insert({key, cost(*value), value});
    }
    entries_.splice(entries_.begin(), entries_, positions_.at(key));
    return entries_.front().value;
  }

 private:
  struct Entry {
    std::size_t key;
    std::int64_t cost;
    std::shared_ptr<const Value> value;
  };

  void insert(const Entry& entry) {
    total_ += entry.cost;
    while (total_ > capacity_ && !entries_.empty()) {
      total_ -= entries_.back().cost;
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front(entry);
    positions_[entry.key] = entries_.begin();
  }

  std::int64_t capacity_;
  std::int64_t total_ = 0;
  std::list<Entry> entries_;
  std::unordered_map<std::size_t, typename std::list<Entry>::iterator> positions_;
  std::mutex mutex_;
};

}  // namespace sinew
