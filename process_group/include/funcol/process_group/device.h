#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

namespace funcol {

enum class DeviceType : uint8_t { kCpu = 0, kCuda = 1 };

// Where memory lives. The default is the host.
class Device {
 public:
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  // `index` is CUDA's own. It is checked where the device is used.
  static constexpr Device cuda(int index) { return {DeviceType::kCuda, index}; }

  constexpr DeviceType type() const { return type_; }
  // 0 for the host.
  constexpr int index() const { return index_; }
  constexpr bool is_cpu() const { return type_ == DeviceType::kCpu; }
  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr Device(DeviceType type, int index) : type_(type), index_(index) {}

  DeviceType type_ = DeviceType::kCpu;
  int index_ = 0;
};

// "cpu" or "cuda:1".
std::string to_string(Device device);
std::ostream& operator<<(std::ostream& out, Device device);

// A device's queue of work, not owned. The default is the device's default stream. Host memory
// has no streams, so calls on it ignore this.
class Stream {
 public:
  constexpr Stream() = default;
  // `native` is a cudaStream_t.
  constexpr explicit Stream(void* native) : native_(native) {}

  constexpr void* native() const { return native_; }
  friend constexpr bool operator==(Stream, Stream) = default;

 private:
  void* native_ = nullptr;
};

}  // namespace funcol
