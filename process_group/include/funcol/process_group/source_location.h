#pragma once

namespace funcol {

// The file and line of a call, for error messages. Leave it defaulted, or pass on your own
// caller's.
class SourceLocation {
 public:
  // `file` must live as long as the process, as a string literal does.
  static constexpr SourceLocation current(const char* file = __builtin_FILE(),
                                          int line = __builtin_LINE()) {
    return {file, line};
  }

  constexpr const char* file() const { return file_; }
  constexpr int line() const { return line_; }

 private:
  constexpr SourceLocation(const char* file, int line) : file_(file), line_(line) {}

  const char* file_;
  int line_;
};

}  // namespace funcol
