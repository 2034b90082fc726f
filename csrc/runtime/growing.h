// Containers that only grow. They take no lock, so a call never waits and a fork is always safe.
#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace torch_ops {

// Its items are never destroyed: threads may still use them while the process exits.
template <class T>
class GrowingList {
 public:
  template <class Test>
  T* find(const Test& test) const {
    return search(head_.load(std::memory_order_acquire), test);
  }

  // Threads that race may each call `make`, but all get the same item.
  template <class Test, class Make>
  T& find_or_add(const Test& test, const Make& make) {
    Link* head = head_.load(std::memory_order_acquire);
    std::unique_ptr<Link> fresh;
    do {
      if (T* found = search(head, test)) return *found;
      if (!fresh) fresh.reset(new Link{make(), nullptr});
      fresh->next = head;
    } while (!head_.compare_exchange_strong(head, fresh.get()));
    return fresh.release()->item;
  }

 private:
  struct Link {
    T item;
    Link* next;
  };

  template <class Test>
  static T* search(Link* link, const Test& test) {
    while (link != nullptr && !test(link->item)) link = link->next;
    return link != nullptr ? &link->item : nullptr;
  }

  std::atomic<Link*> head_{nullptr};
};

template <class T>
class GrowingMap {
 public:
  T* find(std::string_view key) {
    Entry* entry = bucket(key).find([&](const Entry& other) { return other.key == key; });
    return entry != nullptr ? &entry->value : nullptr;
  }

  template <class Make>
  T& find_or_add(std::string_view key, const Make& make) {
    const auto has_key = [&](const Entry& other) { return other.key == key; };
    return bucket(key).find_or_add(has_key, [&] { return Entry{std::string(key), make()}; }).value;
  }

 private:
  struct Entry {
    std::string key;
    T value;
  };

  GrowingList<Entry>& bucket(std::string_view key) {
    return buckets_[std::hash<std::string_view>()(key) % buckets_.size()];
  }

  std::array<GrowingList<Entry>, 512> buckets_;
};

}  // namespace torch_ops
