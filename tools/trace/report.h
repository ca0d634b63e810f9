// The verdict, for people and for programs. Both end in a newline.
#pragma once

#include <string>

#include "trace/divergence.h"
#include "trace/history.h"
#include "trace/lateness.h"

namespace funcol::tools::flight {

std::string text_report(const History& history, const Divergence& divergence,
                        const Lateness& lateness);
std::string json_report(const History& history, const Divergence& divergence,
                        const Lateness& lateness);

}  // namespace funcol::tools::flight
