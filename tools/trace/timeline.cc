#include "trace/timeline.h"

#include <algorithm>
#include <map>
#include <ostream>
#include <set>
#include <utility>
#include <vector>

#include "base/status.h"
#include "common/json.h"

namespace funcol::tools::flight {
namespace {

using detail::text;

// Exact, which a double would not be.
std::string microseconds(int64_t nanoseconds) {
  return std::to_string(nanoseconds / 1000) + '.' +
         std::to_string(1000 + nanoseconds % 1000).substr(1);
}

// Gives each call the first row that is free when it starts.
class TrackRows {
 public:
  int place(int64_t start_ns, int64_t end_ns) {
    for (; !busy_.empty() && busy_.begin()->first < start_ns; busy_.erase(busy_.begin())) {
      free_.insert(busy_.begin()->second);
    }
    const int row = free_.empty() ? std::ssize(busy_) : free_.extract(free_.begin()).value();
    busy_.emplace(end_ns, row);
    return row;
  }

 private:
  // For each busy row, when it becomes free, and its number.
  std::set<std::pair<int64_t, int>> busy_;
  std::set<int> free_;
};

class TimelineWriter {
 public:
  TimelineWriter(const History& history, std::ostream& out)
      : history_(history), out_(out), next_thread_(history.size + 1) {
    for (const Record& record : history.records) {
      if (record.header.size > 0) origin_ns_ = std::min(origin_ns_, record.header.written_ns);
      for (const RecordedCall& call : record.calls) {
        origin_ns_ = std::min(origin_ns_, call.called_ns);
      }
    }
  }

  void write_rank(const Record& record) {
    const Header& header = record.header;
    // Viewers keep process 0 for the kernel.
    process_ = header.rank + 1;
    const bool has_header = header.size > 0;
    label("process_name", process_, "name",
          text("rank ", header.rank,
               has_header ? text(" (", header.host, ", pid ", header.pid, ")") : ""));
    label("process_sort_index", process_, "sort_index", header.rank);
    std::map<uint64_t, std::vector<const RecordedCall*>> groups;
    for (const RecordedCall& call : record.calls) groups[call.queue.group].push_back(&call);
    for (auto& [key, calls] : groups) write_group(history_.groups.at(key), calls, header);
    if (!has_header) return;
    begin("i", header.failure.empty() ? "record requested" : "failure", process_);
    Json details = Json::object();
    if (!header.failure.empty()) details.set("reason", header.failure);
    out_ << R"(,"s":"p","ts":)" << microseconds(header.written_ns - origin_ns_) << R"(,"args":)"
         << details.set("dropped_calls", header.dropped).text() << '}';
  }

 private:
  void write_group(const RecordedGroup& group, std::vector<const RecordedCall*>& calls,
                   const Header& header) {
    std::ranges::sort(calls, {},
                      [](const RecordedCall* call) { return std::pair(call->called_ns, call); });
    const int64_t first_thread = next_thread_;
    TrackRows rows;
    for (const RecordedCall* call : calls) {
      const bool pending = call->state == CallState::kPending;
      const int64_t end_ns =
          std::max(call->called_ns, pending ? header.written_ns : call->finished_ns);
      const int row = rows.place(call->called_ns, end_ns);
      if (first_thread + row == next_thread_) {
        label("thread_name", next_thread_, "name",
              row == 0 ? group.name : text(group.name, " +", row));
        label("thread_sort_index", next_thread_, "sort_index", next_thread_);
        ++next_thread_;
      }
      write_call(*call, first_thread + row, end_ns);
    }
  }

  void write_call(const RecordedCall& call, int64_t thread, int64_t end_ns) {
    const Wording& words = *call.words;
    const std::string outcome = call.state == CallState::kPending ? "pending" : words.outcome;
    Json details = Json::object();
    details.set("number", call.number).set("arguments", words.arguments).set("bytes", call.bytes);
    details.set("source", words.file + ':' + std::to_string(words.line)).set("outcome", outcome);
    if (call.queue.is_pair()) details.set("sender", call.queue.sender);
    if (call.queue.is_messages()) details.set("receiver", call.queue.receiver);
    begin("X", call.state == CallState::kOk ? words.name : text(words.name, " (", outcome, ")"),
          thread);
    out_ << R"(,"cat":"funcol","ts":)" << microseconds(call.called_ns - origin_ns_) << R"(,"dur":)"
         << microseconds(end_ns - call.called_ns) << R"(,"args":)" << details.text() << '}';
  }

  void label(const char* what, int64_t thread, const char* key, const Json& value) {
    begin("M", what, thread);
    out_ << R"(,"args":)" << Json::object().set(key, value).text() << '}';
  }

  // The caller closes the object.
  void begin(const char* phase, const Json& name, int64_t thread) {
    out_ << std::exchange(separator_, ",\n") << R"({"ph":")" << phase << R"(","name":)"
         << name.text() << R"(,"pid":)" << process_ << R"(,"tid":)" << thread;
  }

  const History& history_;
  std::ostream& out_;
  int64_t origin_ns_ = kEndOfTime;
  int process_ = 0;
  // Viewers expect a thread's id to be unique among all processes and threads.
  int64_t next_thread_;
  const char* separator_ = "\n";
};

}  // namespace

void write_timeline(const History& history, std::ostream& out) {
  out << R"({"displayTimeUnit":"ns","traceEvents":[)";
  TimelineWriter writer(history, out);
  for (const Record& record : history.records) writer.write_rank(record);
  out << "\n]}\n";
}

}  // namespace funcol::tools::flight
