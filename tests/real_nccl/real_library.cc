#include "real_library.h"

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <span>

#include "base/file_descriptor.h"
#include "simulator/machine.h"

namespace funcol::real_nccl {
namespace {

using simulator::text;

// The code of each function, by name.
using Symbols = std::map<std::string, std::span<unsigned char>, std::less<>>;

struct Library {
  void* handle;
  bool cuda_12;
};

// NCCL links the CUDA runtime statically, so its functions are only in the file's full table.
Symbols read_symbols(const link_map& loaded) {
  const detail::FileDescriptor file(open(loaded.l_name, O_RDONLY | O_CLOEXEC));
  struct stat facts = {};
  fstat(file.get(), &facts);
  void* mapped = mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapped == MAP_FAILED) give_up(text("cannot read ", loaded.l_name));
  const auto* bytes = static_cast<const char*>(mapped);
  const auto& header = *static_cast<const Elf64_Ehdr*>(mapped);
  if (header.e_machine != EM_X86_64) give_up("only x86-64 code can be redirected");
  const std::span sections(reinterpret_cast<const Elf64_Shdr*>(bytes + header.e_shoff),
                           header.e_shnum);
  Symbols symbols;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    const char* names = bytes + sections[section.sh_link].sh_offset;
    for (const Elf64_Sym& symbol :
         std::span(reinterpret_cast<const Elf64_Sym*>(bytes + section.sh_offset),
                   section.sh_size / sizeof(Elf64_Sym))) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
      symbols[names + symbol.st_name] = {
          simulator::to_handle<unsigned char*>(loaded.l_addr + symbol.st_value), symbol.st_size};
    }
  }
  munmap(mapped, facts.st_size);
  return symbols;
}

// `movabs rax, target; jmp rax`.
constexpr std::array<unsigned char, 12> kJump = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};

void redirect(std::span<unsigned char> code, void* target) {
  const size_t into_page = reinterpret_cast<uintptr_t>(code.data()) % sysconf(_SC_PAGESIZE);
  const auto protect = [&](int access) {
    if (mprotect(code.data() - into_page, into_page + kJump.size(), access) != 0) {
      give_up(text("cannot change the library's code: ", std::strerror(errno)));
    }
  };
  protect(PROT_READ | PROT_WRITE);
  std::memcpy(code.data(), kJump.data(), kJump.size());
  std::memcpy(code.data() + 2, static_cast<void*>(&target), sizeof(target));
  protect(PROT_READ | PROT_EXEC);
}

CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

void redirect_all(const Symbols& symbols, const char* path) {
  Replacements required = launch_functions();
  required.emplace_back("cudaGetDevice", not_supported);
  for (const Replacement& needed : required) {
    const auto found = symbols.find(needed.name);
    if (found == symbols.end() || found->second.size() < kJump.size()) {
      give_up(text(path, " cannot be redirected: its symbol table has no ", needed.name,
                   "; NVIDIA's own builds keep theirs"));
    }
  }
  std::map<std::string_view, void*> targets;
  // No call may get through to a real driver.
  for (const auto& [name, code] : symbols) {
    if (name.starts_with("cuda") && std::isupper(name[4]) != 0 && !name.ends_with(".cold")) {
      targets[name] = reinterpret_cast<void*>(not_supported);
    }
  }
  for (const Replacements& list :
       {runtime_functions(), runtime_memory_functions(), launch_functions()}) {
    for (const Replacement& replacement : list) targets[replacement.name] = replacement.function;
  }
  for (const auto& [name, target] : targets) {
    // A shorter function only jumps to another of these.
    const auto found = symbols.find(name);
    if (found != symbols.end() && found->second.size() >= kJump.size()) {
      redirect(found->second, target);
    }
  }
}

Library load() {
  const char* path = std::getenv("FUNCOL_REAL_NCCL_LIBRARY");
  if (path == nullptr) give_up("it must be started by `tools/dev with-real-nccl`");
  void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  link_map* loaded = nullptr;
  if (handle == nullptr || dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) != 0) {
    give_up(dlerror());
  }
  const Symbols symbols = read_symbols(*loaded);
  redirect_all(symbols, path);
  return {handle, symbols.contains("cudaGetDeviceProperties_v2")};
}

const Library& library() {
  static const Library loaded = load();
  return loaded;
}

}  // namespace

void* find_real(const char* name) { return dlsym(library().handle, name); }

bool built_with_cuda_12() { return library().cuda_12; }

void give_up(const std::string& why) {
  std::fprintf(stderr, "funcol's harness for real NCCL: %s\n", why.c_str());
  std::_Exit(EXIT_FAILURE);
}

}  // namespace funcol::real_nccl
