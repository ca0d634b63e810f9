// Writes to standard error each error that no caller has collected, when its last handle goes.
//
// An error is known by identity and not by value: the copies of one absl::Status are one error. So
// whatever passes a Status on, as `then` and operands do, passes on the duty to report it. Any
// thread may call all of this.
#pragma once

#include <absl/status/status.h>

#include <utility>

namespace funcol::detail {

// A failed Completion is one handle of its error.
void retain_error(const absl::Status& error) noexcept;
void release_error(const absl::Status& error) noexcept;
// The program has been given `error`.
void collect_error(const absl::Status& error);
// Makes the report of a refused call's `error` name the rank. The error's first handle may come
// later, but before the rank refuses another call.
void note_refusal(const absl::Status& error, int world_rank);
// For the end of the process, at which all handles count as gone.
void report_held_errors();

// Keeps an error from being reported while it passes from one Completion to the next.
class ErrorHandle {
 public:
  ErrorHandle() = default;
  // Does nothing for OK.
  explicit ErrorHandle(const absl::Status& outcome) {
    if (!outcome.ok()) [[unlikely]] {
      retain_error(error_ = outcome);
    }
  }
  ErrorHandle(ErrorHandle&& other) noexcept { std::swap(error_, other.error_); }
  ErrorHandle& operator=(ErrorHandle&& other) noexcept {
    std::swap(error_, other.error_);
    return *this;
  }
  ~ErrorHandle() {
    if (!error_.ok()) [[unlikely]] {
      release_error(error_);
    }
  }

 private:
  absl::Status error_;
};

// While this object lives, an error that has been collected or reported stays so, for later handles
// too. That suits a failed group, which gives one error to all its later calls. The object is no
// handle.
class RememberedError {
 public:
  // If there is a `same_cause`, collecting or reporting either error does so for both.
  RememberedError(absl::Status error, int world_rank, const RememberedError* same_cause);
  RememberedError(const RememberedError&) = delete;
  RememberedError& operator=(const RememberedError&) = delete;
  ~RememberedError();

  const absl::Status& error() const { return error_; }

 private:
  absl::Status error_;
};

}  // namespace funcol::detail
