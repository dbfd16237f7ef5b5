// The device's allocator, and that of pinned memory on the host.
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "backend.h"

namespace hlow {

// ---- The device

// Its address cannot be read. It only tells storages apart, as libraries do by data_ptr().
struct Allocation {
  uintptr_t address;
  size_t bytes;
  Reference contents;
};

class Allocator final : public c10::DeviceAllocator {
 public:
  // It is never destroyed, as tensors outlive static objects.
  static Allocator &instance() {
    static Allocator *const allocator = new Allocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    constexpr uintptr_t UNMAPPED = uintptr_t{1} << 62, ALIGNMENT = 512;
    std::lock_guard guard(lock_);
    auto allocation = new Allocation{UNMAPPED | (used_ % UNMAPPED), bytes};
    used_ += (bytes / ALIGNMENT + 1) * ALIGNMENT;
    live_[allocation->address] = allocation;
    stats_.allocation[0].increase(1);
    stats_.allocated_bytes[0].increase(bytes);
    return {reinterpret_cast<void *>(allocation->address), allocation, release, DEVICE};
  }

  // By address, as PyTorch reads and writes a storage through another that only borrows that.
  Allocation &find(const void *address) {
    std::lock_guard guard(lock_);
    auto found = live_.find(reinterpret_cast<uintptr_t>(address));
    TORCH_CHECK(found != live_.end(), "the hlow device did not allocate this storage as a whole");
    return *found->second;
  }

  void resize(Allocation &allocation, size_t bytes) {
    std::lock_guard guard(lock_);
    stats_.allocated_bytes[0].decrease(std::exchange(allocation.bytes, bytes));
    stats_.allocated_bytes[0].increase(bytes);
  }

  void copy_data(void *, const void *, size_t) const override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "the hlow device has no copy-on-write storage");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr &, c10::Stream) override {}

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex) override {
    std::lock_guard guard(lock_);
    auto stats = stats_;
    stats.segment = stats.active = stats.allocation;
    stats.reserved_bytes = stats.active_bytes = stats.requested_bytes = stats.allocated_bytes;
    return stats;
  }

  void resetAccumulatedStats(c10::DeviceIndex) override {
    std::lock_guard guard(lock_);
    stats_.allocation[0].reset_accumulated();
    stats_.allocated_bytes[0].reset_accumulated();
  }

  void resetPeakStats(c10::DeviceIndex) override {
    std::lock_guard guard(lock_);
    stats_.allocation[0].reset_peak();
    stats_.allocated_bytes[0].reset_peak();
  }

 private:
  // The contents go last, as they take the GIL.
  static void release(void *context) {
    std::unique_ptr<Allocation> allocation(static_cast<Allocation *>(context));
    Allocator &self = instance();
    std::lock_guard guard(self.lock_);
    self.live_.erase(allocation->address);
    self.stats_.allocation[0].decrease(1);
    self.stats_.allocated_bytes[0].decrease(allocation->bytes);
  }

  std::mutex lock_;
  uintptr_t used_ = 0;
  std::unordered_map<uintptr_t, Allocation *> live_;
  c10::CachingDeviceAllocator::DeviceStats stats_;
};

void register_allocator() { c10::SetAllocator(DEVICE_TYPE, &Allocator::instance()); }

c10::Storage new_storage(size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, &Allocator::instance(), true};
}

std::pair<Reference *, size_t> contents_of(const c10::Storage &storage) {
  Allocation &allocation = Allocator::instance().find(storage.data());
  return {&allocation.contents, allocation.bytes};
}

void declare_size(const c10::Storage &storage, size_t bytes) {
  Allocator::instance().resize(Allocator::instance().find(storage.data()), bytes);
  storage.set_nbytes(bytes);
}

// ---- Pinned memory. The plugin stages its own transfers, so this is the host's, with a mark.

class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator &instance() {
    static PinnedAllocator *const allocator = new PinnedAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    bytes = std::max<size_t>(bytes, 1);
    char *start = static_cast<char *>(c10::alloc_cpu(bytes));
    std::lock_guard guard(lock_);
    ends_[start] = start + bytes;
    return {start, start, release, c10::kCPU};
  }

  void copy_data(void *to, const void *from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool holds(const char *address) {
    std::lock_guard guard(lock_);
    auto next = ends_.upper_bound(address);
    return next != ends_.begin() && address < std::prev(next)->second;
  }

 private:
  static void release(void *start) {
    std::lock_guard guard(instance().lock_);
    instance().ends_.erase(static_cast<char *>(start));
    c10::free_cpu(start);
  }

  std::mutex lock_;
  std::map<const char *, const char *> ends_;
};

c10::Allocator *pinned_allocator() { return &PinnedAllocator::instance(); }

bool is_pinned(const void *address) {
  return PinnedAllocator::instance().holds(static_cast<const char *>(address));
}

}  // namespace hlow
