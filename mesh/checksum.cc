#include "checksum.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/arithmetic.h"
#include "base/hash.h"
#include "base/status.h"
#include "kernels/copy.h"
#include "tensor/tensor_state.h"

namespace funcol::detail {
namespace {

void add_host_elements(const Tensor& tensor, Hash& hash) {
  std::array<uint64_t, 1024> words;
  const View view = whole_view(state_of(tensor));
  for (int64_t from = 0; from < view.bytes; from += sizeof(words)) {
    const int64_t bytes = std::min<int64_t>(sizeof(words), view.bytes - from);
    const int64_t count = divide_up(bytes, sizeof(uint64_t));
    words[count - 1] = 0;
    pack(Piece::of(view), from, bytes, reinterpret_cast<std::byte*>(words.data()));
    for (int64_t index = 0; index < count; ++index) hash.add(words[index]);
  }
}

}  // namespace

absl::StatusOr<uint64_t> checksum(const Tensor& tensor) {
  // Bounds the host memory that a GPU's tensor takes.
  constexpr int64_t kChunkElements = int64_t{4} << 20;
  Hash hash;
  if (tensor.numel() == 0) return hash.value();
  if (tensor.device().is_cpu()) {
    add_host_elements(tensor, hash);
    return hash.value();
  }
  FUNCOL_ASSIGN_OR_RETURN(const Tensor flat, tensor.reshape({-1}));
  for (int64_t from = 0; from < flat.numel(); from += kChunkElements) {
    FUNCOL_ASSIGN_OR_RETURN(Tensor chunk,
                            flat.narrow(0, from, std::min(kChunkElements, flat.numel() - from)));
    FUNCOL_ASSIGN_OR_RETURN(chunk, chunk.to(Device::cpu()));
    add_host_elements(chunk, hash);
  }
  return hash.value();
}

}  // namespace funcol::detail
