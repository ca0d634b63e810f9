#include "trace/record.h"

#include <algorithm>

#include "base/hex.h"
#include "base/status.h"
#include "common/json.h"
#include "diagnostics/record_format.h"

namespace funcol::tools::flight {
namespace {

using detail::kRecordFormat;
using detail::text;

constexpr std::string_view kHeaderKind = "funcol-flight-record";

// Steps over the lines that are not blank.
class LineCursor {
 public:
  explicit LineCursor(std::string_view content)
      : rest_(content), separator_(content.find('\n') == std::string_view::npos ? '\r' : '\n') {}

  bool next() {
    while (!rest_.empty()) {
      line_ = rest_.substr(0, rest_.find(separator_));
      rest_.remove_prefix(std::min(line_.size() + 1, rest_.size()));
      ++number_;
      while (line_.starts_with(kByteOrderMark)) line_.remove_prefix(kByteOrderMark.size());
      if (line_.find_first_not_of(" \t\r") != std::string_view::npos) return true;
    }
    return false;
  }

  int64_t number() const { return number_; }

  Field parse() const {
    if (std::ssize(line_) > kMaxRecordLineBytes) {
      throw FormatError(text("longer than the limit of ", kMaxRecordLineBytes >> 20, " MiB"));
    }
    return Field::parse(line_);
  }

 private:
  std::string_view rest_;
  char separator_;
  std::string_view line_;
  int64_t number_ = 0;
};

// kOk if no failure has this name, such as "UNAVAILABLE".
absl::StatusCode failure_code_named(std::string_view name) {
  for (int code = 1; code <= static_cast<int>(absl::StatusCode::kUnauthenticated); ++code) {
    if (name == absl::StatusCodeToString(absl::StatusCode{code})) return absl::StatusCode{code};
  }
  return absl::StatusCode::kOk;
}

uint64_t read_id(const Field& field) {
  uint64_t id = 0;
  if (!detail::parse_hex(field.string(), id)) field.refuse("expected 1 to 16 hex digits");
  return id;
}

int64_t read_time(const Field& field) { return field.rounded_integer(0, kEndOfTime); }

Header read_header(const Field& fields) {
  Header header;
  header.world = read_id(fields["world"]);
  header.size = fields["size"].integer(1, kMaxRecordRanks);
  header.rank = fields["rank"].integer(0, header.size - 1);
  header.host = fields["host"].string();
  header.pid = fields["pid"].rounded_integer(0);
  if (const std::string reason = fields["reason"].string(); reason != detail::kRequestedReason) {
    header.failure = reason.empty() ? "no reason was given" : reason;
    // Format 1 writes a Status as its code's name, a colon and its message.
    if (const size_t colon = reason.find(':'); colon != std::string::npos) {
      header.failure_code = failure_code_named(std::string_view(reason).substr(0, colon));
    }
  }
  header.written_ns = read_time(fields["written_ns"]);
  header.dropped = fields["dropped"].rounded_integer(0);
  if (const auto notes = fields.find("notes_waits")) header.notes_waits = notes->integer(0, 1) == 1;
  return header;
}

RecordedGroup read_group(const Field& fields, const Header& header, int last_rank) {
  const auto read_rank = [&](const Field& rank) { return rank.integer(0, last_rank); };
  RecordedGroup group{read_id(fields["group"]), fields["name"].string(),
                      fields["ranks"].list(read_rank)};
  std::vector<int> sorted = group.ranks;
  std::sort(sorted.begin(), sorted.end());
  if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end()) {
    throw FormatError(text("\"ranks\" has ", *twice, " twice"));
  }
  if (!std::binary_search(sorted.begin(), sorted.end(), header.rank)) {
    throw FormatError(text("\"ranks\" lacks this file's rank, ", header.rank));
  }
  return group;
}

// Sets the outcome and its code in `words`.
CallState read_outcome(const Field& fields, Wording& words) {
  words.outcome.clear();
  words.failure_code = absl::StatusCode::kOk;
  if (!fields.find("outcome") && !fields.find("finished_ns")) return CallState::kPending;
  words.outcome = fields["outcome"].string();
  if (words.outcome == "OK") return CallState::kOk;
  if (words.outcome == "REFUSED") return CallState::kRefused;
  words.failure_code = failure_code_named(words.outcome);
  // Otherwise a damaged "OK" would read as a failure.
  if (words.failure_code != absl::StatusCode::kOk) return CallState::kFailed;
  throw FormatError("\"outcome\" must be OK, REFUSED or a status code such as UNAVAILABLE");
}

// `words` is scratch space.
RecordedCall read_call(const Field& fields, Record& record, int last_rank, Wording& words) {
  RecordedCall call;
  call.rank = record.header.rank;
  call.queue.group = read_id(fields["group"]);
  call.number = fields["number"].rounded_integer(1);
  if (fields.find("sender") || fields.find("receiver")) {
    if (const auto sender = fields.find("sender"))
      call.queue.sender = sender->integer(0, last_rank);
    call.queue.receiver = fields["receiver"].integer(0, last_rank);
    if (call.queue.sender != call.rank && call.queue.receiver != call.rank) {
      throw FormatError(text("the message is neither from nor to this file's rank, ", call.rank));
    }
  }
  call.began = fields.find("fingerprint").has_value();
  if (call.began) call.fingerprint = read_id(fields["fingerprint"]);
  call.bytes = fields["bytes"].rounded_integer(0);
  call.called_ns = read_time(fields["called_ns"]);
  call.awaited = fields.find("waited_from_ns").has_value();
  if (call.awaited) {
    const auto since_call = [&](std::string_view key) {
      return std::max<int64_t>(read_time(fields[key]) - call.called_ns, 0);
    };
    call.waited_from_ns = since_call("waited_from_ns");
    call.waited_until_ns = since_call("waited_until_ns");
  }
  words.name = fields["name"].string();
  words.arguments = fields["arguments"].string();
  words.file = fields["file"].string();
  words.line = fields["line"].integer(0);
  call.state = read_outcome(fields, words);
  if (call.state != CallState::kPending) {
    // The clock may have been set back during the call.
    call.finished_ns = std::max(call.called_ns, read_time(fields["finished_ns"]));
  }
  call.words = &*record.wordings->insert(words).first;
  return call;
}

void read_body(LineCursor& lines, Record& record) {
  const int last_rank = (record.header.size > 0 ? record.header.size : kMaxRecordRanks) - 1;
  Wording words;
  while (lines.next()) {
    if (std::ssize(record.flaws) >= kMaxDamagedLines) {
      record.flaws.push_back(
          {text("not read from here on, after ", kMaxDamagedLines, " bad lines"), lines.number()});
      return;
    }
    try {
      const Field fields = lines.parse();
      const std::string kind = fields["kind"].string();
      if (kind == "call") {
        record.calls.push_back(read_call(fields, record, last_rank, words));
      } else if (kind == "group") {
        record.groups.push_back(read_group(fields, record.header, last_rank));
      } else if (kind == "end") {
        if (lines.next()) record.flaws.push_back({"text follows the end line", lines.number()});
        return;
      } else {
        throw FormatError("\"kind\" must be \"group\", \"call\" or \"end\"");
      }
    } catch (const FormatError& error) {
      record.flaws.push_back({error.what(), lines.number()});
    }
  }
  record.flaws.push_back({"cut off before its end line"});
}

}  // namespace

absl::StatusOr<Header> parse_header(std::string_view content) {
  if (is_wide_text(content)) {
    return detail::invalid("line 1: UTF-16 or binary, where flight records are UTF-8");
  }
  LineCursor lines(content);
  if (!lines.next()) return detail::invalid("line 1: the file is empty");
  try {
    const Field fields = lines.parse();
    if (!fields.find("kind") || fields["kind"].string() != kHeaderKind) {
      throw FormatError("not the header of a flight record");
    }
    if (const int64_t format = fields["format"].rounded_integer(1); format > kRecordFormat) {
      return absl::UnimplementedError(text("line ", lines.number(), ": format ", format,
                                           " needs a newer funcol; this one reads format ",
                                           kRecordFormat));
    }
    return read_header(fields);
  } catch (const FormatError& error) {
    return detail::invalid("line ", lines.number(), ": ", error.what());
  }
}

absl::StatusOr<Record> parse_record(std::string_view content,
                                    const std::optional<Header>& stand_in) {
  const absl::StatusOr<Header> header = parse_header(content);
  if (!header.ok() && (!stand_in || absl::IsUnimplemented(header.status()))) return header.status();
  Record record;
  record.header = header.ok() ? *header : *stand_in;
  if (!header.ok()) record.flaws.push_back({std::string(header.status().message())});
  LineCursor lines(content);
  if (lines.next()) read_body(lines, record);
  record.calls.shrink_to_fit();
  if (header.ok()) return record;
  int64_t& written_ns = record.header.written_ns;
  for (const RecordedCall& call : record.calls) {
    written_ns = std::max({written_ns, call.called_ns, call.finished_ns});
  }
  return record;
}

}  // namespace funcol::tools::flight
