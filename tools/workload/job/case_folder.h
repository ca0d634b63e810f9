// The temporary folder of a case that saves a checkpoint. The driver names one for every case, and
// removes it afterwards, since it outlasts a rank's crash. Rank 0 makes it if the case needs it.
#pragma once

#include <absl/status/status.h>

#include <string>

namespace funcol::tools {

class CaseFolder {
 public:
  // Picks a random name in `parent`, or in TMPDIR if that is empty.
  explicit CaseFolder(const std::string& parent);
  CaseFolder(const CaseFolder&) = delete;
  CaseFolder& operator=(const CaseFolder&) = delete;
  ~CaseFolder();

  // Absolute, since ranks may have other working directories.
  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

absl::Status make_case_folder(const std::string& path);
// A path reaches other ranks through the library under test, so these two accept only the names
// that CaseFolder picks.
bool sees_case_folder(const std::string& path);
void remove_case_folder(const std::string& path);

}  // namespace funcol::tools
