// Streams and events. The recorder orders all work by its data, so neither has to hold anything up.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <atomic>
#include <chrono>

#include "backend.h"

namespace hlow {

constexpr int STREAM_BITS = 16;  // Above them, a stream's number has that of its queue.

static std::atomic<int64_t> queue_count, stream_count;
static thread_local const c10::StreamId default_stream = queue_count++ << STREAM_BITS;
static thread_local std::optional<c10::StreamId> chosen_stream;

// Autograd's thread takes the stream of the forward pass, and so records in the same queue.
static c10::StreamId current_stream() { return chosen_stream.value_or(default_stream); }
int64_t current_queue() { return current_stream() >> STREAM_BITS; }

static c10::Stream stream(c10::StreamId id) { return c10::Stream(c10::Stream::UNSAFE, DEVICE, id); }

static void synchronize(std::optional<c10::Stream> only) {
  call_python("hlow::_synchronize",
              {only ? c10::IValue(only->id() >> STREAM_BITS) : c10::IValue()});
}

struct Event {
  c10::Stream stream;
  std::chrono::steady_clock::time_point time;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return DEVICE_TYPE; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return DEVICE; }
  void uncheckedSetDevice(c10::Device) const noexcept override {}
  void synchronizeDevice(c10::DeviceIndex) const override { synchronize({}); }

  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() <= 0, "there is no device ", device,
                ", as a process has one hlow device");
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    setDevice(device);
    return DEVICE;
  }

  // ---- Streams

  c10::Stream getStream(c10::Device) const override { return stream(current_stream()); }
  c10::Stream getDefaultStream(c10::Device) const override { return stream(default_stream); }
  bool queryStream(const c10::Stream &) const override { return true; }
  void synchronizeStream(const c10::Stream &which) const override { synchronize(which); }

  c10::Stream getNewStream(c10::Device, int) const override {
    return stream(default_stream + 1 + stream_count++ % ((1 << STREAM_BITS) - 1));
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return getNewStream(device, 0);
  }

  c10::Stream exchangeStream(c10::Stream next) const override {
    c10::Stream last = stream(current_stream());
    chosen_stream = next.id();
    return last;
  }

  // ---- Events

  // To tell the time at which the work before it ends, an event has to wait for that work.
  void record(void **event, const c10::Stream &on, c10::DeviceIndex,
              c10::EventFlag flag) const override {
    if (flag != c10::EventFlag::PYTORCH_DEFAULT) synchronize(on);
    destroyEvent(std::exchange(*event, new Event{on, std::chrono::steady_clock::now()}), 0);
  }

  void destroyEvent(void *event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Event *>(event);
  }

  void block(void *, const c10::Stream &) const override {}
  bool queryEvent(void *) const override { return true; }

  void synchronizeEvent(void *event) const override {
    if (event) synchronize(static_cast<Event *>(event)->stream);
  }

  double elapsedTime(void *start, void *end, c10::DeviceIndex) const override {
    auto span = static_cast<Event *>(end)->time - static_cast<Event *>(start)->time;
    return std::chrono::duration<double, std::milli>(span).count();
  }
};

void register_guard() { c10::impl::DeviceGuardImplRegistrar(DEVICE_TYPE, new Guard); }

}  // namespace hlow
