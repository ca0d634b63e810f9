#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string_view>

#include "base/deadline.h"
#include "funcol/process_group/store.h"

namespace funcol::detail::store {

// Gives kUnavailable while there is no port yet.
using FindPort = absl::FunctionRef<absl::StatusOr<int>(const Deadline&)>;

// As connect_tcp_store, for a server whose port may change from one attempt to the next.
absl::StatusOr<std::shared_ptr<Store>> connect_with_retries(std::string_view host,
                                                            FindPort find_port,
                                                            const TcpStoreOptions& options);

// As Store::set, but a TCP client returns once the request has left.
absl::Status set_without_waiting(Store& store, std::string_view key, std::string_view value);

// OK unless `store` is a TCP client that has lost its server. kDeadlineExceeded means that the
// server fell silent, and did not hang up.
absl::Status why_lost(Store* store);

}  // namespace funcol::detail::store
