#include "real_library.h"

#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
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
using simulator::to_handle;

// The code of each function, by name.
using Symbols = std::map<std::string, std::span<unsigned char>, std::less<>>;

struct Library {
  void* handle;
  bool cuda_12;
};

// NCCL links the CUDA runtime statically, so the runtime's functions are only in the file's full
// symbol table.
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
      symbols[names + symbol.st_name] = {to_handle<unsigned char*>(loaded.l_addr + symbol.st_value),
                                         symbol.st_size};
    }
  }
  munmap(mapped, facts.st_size);
  return symbols;
}

// `movabs rax, target; jmp rax`.
constexpr std::array<unsigned char, 12> kJump = {0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0};

void protect(void* start, size_t bytes, int access) {
  const size_t into_page = reinterpret_cast<uintptr_t>(start) % sysconf(_SC_PAGESIZE);
  if (mprotect(static_cast<char*>(start) - into_page, into_page + bytes, access) != 0) {
    give_up(text("cannot change the library in memory: ", std::strerror(errno)));
  }
}

void redirect(std::span<unsigned char> code, void* target) {
  protect(code.data(), kJump.size(), PROT_READ | PROT_WRITE);
  std::memcpy(code.data(), kJump.data(), kJump.size());
  std::memcpy(code.data() + 2, static_cast<void*>(&target), sizeof(target));
  protect(code.data(), kJump.size(), PROT_READ | PROT_EXEC);
}

// Redirects the library's imports of the functions in `replacements`.
void rebind_imports(const link_map& loaded, const Replacements& replacements) {
  std::map<Elf64_Sxword, uintptr_t> dynamic;
  for (const Elf64_Dyn* entry = loaded.l_ld; entry->d_tag != DT_NULL; ++entry) {
    dynamic[entry->d_tag] = entry->d_un.d_ptr;
  }
  const auto* symbols = to_handle<const Elf64_Sym*>(dynamic[DT_SYMTAB]);
  const auto* names = to_handle<const char*>(dynamic[DT_STRTAB]);
  for (const Elf64_Rela& import : std::span(to_handle<const Elf64_Rela*>(dynamic[DT_JMPREL]),
                                            dynamic[DT_PLTRELSZ] / sizeof(Elf64_Rela))) {
    const auto found = std::ranges::find(
        replacements, names + symbols[ELF64_R_SYM(import.r_info)].st_name, &Replacement::name);
    if (found == replacements.end()) continue;
    auto* slot = to_handle<void**>(loaded.l_addr + import.r_offset);
    protect(static_cast<void*>(slot), sizeof(*slot), PROT_READ | PROT_WRITE);
    *slot = found->function;
  }
}

CUresult not_supported() { return CUDA_ERROR_NOT_SUPPORTED; }

void redirect_all(const Symbols& symbols, const char* path) {
  Replacements required = launch_functions();
  required.emplace_back("cudaGetDevice", not_supported);
  for (const Replacement& needed : required) {
    const auto found = symbols.find(needed.name);
    if (found == symbols.end() || found->second.size() < kJump.size()) {
      give_up(text(path, " is not an NCCL, or has lost its symbol table: it has no ", needed.name));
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
    // A function too short to patch only jumps to another function that is patched.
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
  rebind_imports(*loaded, socket_functions());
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
