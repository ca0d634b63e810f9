#include <iostream>

#include "check.h"

static_assert(FUNCOL_VERSION_MAJOR > 0 || (FUNCOL_VERSION_MINOR >= 1 && FUNCOL_VERSION_PATCH >= 0));

namespace user {
namespace {

void use_everything() {
  const ProcessGroup world = init().value();
  CHECK(world.size() == 4);
  const DeviceMesh mesh =
      DeviceMesh::create(world, {{.name = "dp", .size = kInferSize}, {"tp", 2}},
                         {.timeout = kMinute, .ranks = {0, 1, 2, 3}}, SourceLocation::current())
          .value();
  const ProcessGroup pair = mesh.group("tp").value();
  use_types();
  use_stores();
  use_tensors();
  use_futures();
  use_layouts();
  use_buffers(pair);
  use_collectives(pair);
  use_adjoints(pair);
  use_traces(pair);
  use_groups(world);
  use_mesh(mesh, world.rank());
  use_dtensors(mesh);
#ifdef WITH_PRODUCTS
  use_products(mesh);
#endif
  CHECK(barrier(world).wait().ok());
  mesh.abort("done");
  CHECK(absl::IsAborted(barrier(pair).wait()));
  if (world.rank() == 0) std::cout << "The API of 0.1 works.\n";
}

}  // namespace
}  // namespace user

int main() {
  try {
    user::use_everything();
  } catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 1;
  }
}
