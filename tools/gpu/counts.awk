# Prints how many things passed and how many failed in a step's log, which may be cut short.
# Set `kind` to doctor, tests, cases or bench, and `ranks`.

{
  rank = match($0, /^\[[0-9]+\] /) ? substr($0, 2, RLENGTH - 3) : 0
  sub(/^\[[0-9]+\] /, "")
}

kind == "doctor" && $1 == "ok" { ++passed }
kind == "doctor" && $1 == "problem" { ++failed }

# Catch2's XML, from every rank. A test that began has failed unless all ranks say otherwise.
kind == "tests" && /<TestCase / { begun[++number[rank]] }
kind == "tests" && /<OverallResult success="true"/ { ++successes[number[rank]] }

# The last line of `funcol replay` or `funcol stress`, of which a log may have several.
kind == "cases" && /^[0-9]+ passed, [0-9]+ failed/ {
  passed += $1
  failed += $3
}
# Replay counts these as failed.
kind == "cases" && /: not run, since the job has lost a rank$/ { ++stranded }

# A size, a move of `--layouts` and a task of `--kernels`, with their counts of wrong values.
kind == "bench" && NF == 13 && $1 ~ /^[0-9]+$/ { count($9 + $13 == 0) }
kind == "bench" && NF == 11 && ($1 == "unshard" || $1 == "reshard") { count($11 + 0 == 0) }
kind == "bench" && NF == 7 && $1 != "#" && $2 ~ /^[0-9]+$/ { count($7 + 0 == 0) }

function count(good) {
  if (good) ++passed
  else ++failed
}

END {
  for (test in begun) count(successes[test] == ranks)
  print passed + 0, (failed > stranded ? failed - stranded : 0)
}
