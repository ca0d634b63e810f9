#pragma once

#include <string>
#include <string_view>

namespace funcol::test {

// A new directory that is removed, with all in it, when this object is destroyed.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::string& path() const { return path_; }
  // The path of `name` in this directory.
  std::string file(std::string_view name) const;
  // Writes a file and returns its path.
  std::string write(std::string_view name, std::string_view content) const;

 private:
  std::string path_;
};

// Throws if the file cannot be opened.
std::string read_file(const std::string& path);

}  // namespace funcol::test
