#include "workload/job/case_folder.h"

#include <absl/strings/str_format.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <string_view>

#include "base/status.h"
#include "base/variable.h"

namespace funcol::tools {
namespace {

constexpr std::string_view kCaseFolderPrefix = "funcol-case-";

}  // namespace

CaseFolder::CaseFolder(const std::string& parent) {
  std::filesystem::path place = parent.empty() ? detail::variable("TMPDIR") : parent;
  if (place.empty()) place = "/tmp";
  std::error_code ignored;
  if (place.is_relative()) place = std::filesystem::current_path(ignored) / place;
  std::random_device random;
  path_ = place / absl::StrFormat("%s%08x%08x", std::string(kCaseFolderPrefix), random(), random());
}

CaseFolder::~CaseFolder() { remove_case_folder(path_); }

absl::Status make_case_folder(const std::string& path) {
  if (mkdir(path.c_str(), 0700) == 0) return absl::OkStatus();
  const int error = errno;
  return detail::system_error(
      "cannot make a folder in " + std::filesystem::path(path).parent_path().string(), error);
}

bool sees_case_folder(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::path(path).filename().string().starts_with(kCaseFolderPrefix) &&
         std::filesystem::is_directory(path, ignored);
}

void remove_case_folder(const std::string& path) {
  // After a failure, other ranks may be adding or removing files meanwhile.
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts && sees_case_folder(path); ++attempt) {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
}

}  // namespace funcol::tools
